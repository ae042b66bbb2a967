"""Small Hugging Face models with random weights, saved as the hub has them."""

import json

import torch
import transformers

MEAN, STD = [0.1, 0.2, 0.3], [0.5, 0.6, 0.7]
_VIT = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 56, "patch_size": 14}
_STAGES = {"hidden_sizes": [4, 8, 12, 16], "depths": [1, 1, 1, 1]}
CONFIGS = {
    "dinov2": _VIT,
    "dinov2_with_registers": _VIT,
    "vit": {**_VIT, "intermediate_size": 8, "image_size": 32, "patch_size": 16},
    "vit_mae": {**_VIT, "intermediate_size": 8, "image_size": 32, "patch_size": 16},
    "clip": {
        "vision_config": {**_VIT, "intermediate_size": 8},
        "text_config": {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8},
    },
    "resnet": {**_STAGES, "embedding_size": 4},
    "convnext": _STAGES,
}


def write_model(folder, kind="dinov2", seed=0):
    """Save a model with its own mean and std, and return it."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **CONFIGS[kind])).eval()
        if kind == "resnet":
            model.train()(torch.rand(4, 3, 64, 64))
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
    return model.eval()


def standardized(images):
    return (images - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)
