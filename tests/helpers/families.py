"""A tiny model of each family of timm and transformers, and the maps that its own library gives."""

import inspect

import timm
import torch
import torch.nn.functional as F
import transformers

from dclfw import Encoder, TransformersEncoder

_BLOCK = {"depth": 2, "embed_dim": 16, "num_heads": 2, "drop_path_rate": 0.5}
_WINDOWS = {"embed_dim": 6, "depths": (1, 1, 2, 1), "num_heads": (1,) * 4, "drop_path_rate": 0.5}
TIMM = {
    "ResNet": ("test_resnet", {"drop_path_rate": 0.5}),
    "ConvNeXt": ("test_convnext", {"drop_path_rate": 0.5}),
    "EfficientNet with TensorFlow's padding": ("test_efficientnet", {"pad_type": "same", "drop_path_rate": 0.5}),
    "MobileNet V3": ("mobilenetv3_small_050", {"drop_path_rate": 0.5}),
    "RegNet": ("regnetx_002", {"drop_path_rate": 0.5}),
    "ViT": ("vit_tiny_patch16_224", {**_BLOCK, "img_size": 64}),
    "DINOv2 with registers": ("vit_small_patch14_reg4_dinov2", {**_BLOCK, "img_size": 56}),
    "DINOv3": ("vit_small_patch16_dinov3", {**_BLOCK, "img_size": 64}),
    "EVA-02": ("eva02_tiny_patch14_224", {**_BLOCK, "img_size": 56}),
    "BEiT": ("beit_base_patch16_224", {**_BLOCK, "img_size": 64}),
    "SAM": ("samvit_base_patch16", {**_BLOCK, "img_size": 64, "window_size": 2, "global_attn_indexes": [1]}),
    "SAM 2": ("sam2_hiera_tiny", {"embed_dim": 8, "stages": (1, 1, 2, 1), "global_att_blocks": (3,)}),
    "Hiera": ("hiera_tiny_224", {"embed_dim": 8, "stages": (1, 1, 2, 1), "drop_path_rate": 0.5}),
    "Swin": ("swin_tiny_patch4_window7_224", _WINDOWS),
}

_VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 64, "patch_size": 16}
_MLP = {**_VIT, "intermediate_size": 16}
_DINO = {**_VIT, "image_size": 56, "patch_size": 14, "drop_path_rate": 0.5}
_TEXT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8, "vocab_size": 9}
_STAGES = {"hidden_sizes": [4, 8, 12, 16], "depths": [1, 1, 2, 1]}
_SWIN = {"embed_dim": 6, "depths": [1, 1, 2, 2], "num_heads": [1] * 4, "drop_path_rate": 0.5}
HUGGING_FACE = {
    "ResNet": ("resnet", {**_STAGES, "embedding_size": 4, "layer_type": "basic"}),
    "ConvNeXt": ("convnext", {**_STAGES, "drop_path_rate": 0.5}),
    "ViT": ("vit", _MLP),
    "DINOv2": ("dinov2", _DINO),
    "DINOv2 with registers": ("dinov2_with_registers", _DINO),
    "DINOv3": ("dinov3_vit", {**_MLP, "num_register_tokens": 4, "drop_path_rate": 0.5, "pos_embed_rescale": None}),
    "CLIP": ("clip", {"vision_config": _MLP, "text_config": _TEXT}),
    "SigLIP": ("siglip", {"vision_config": _MLP, "text_config": _TEXT}),
    "AIMv2": ("aimv2_vision_model", _MLP),
    "SAM": ("sam_vision_model", {**_VIT, "mlp_dim": 16, "output_channels": 8, "window_size": 2}),
    "Swin": ("swin", {**_SWIN, "window_size": 2}),
    "Swin V2": ("swinv2", _SWIN),
    "FocalNet": ("focalnet", {"embed_dim": 6, "hidden_sizes": [12, 24, 48, 48], "depths": [1, 1, 2, 1]}),
    "Hiera": ("hiera", {"embed_dim": 8, "depths": [1, 1, 2, 1], "num_heads": [1] * 4, "drop_path_rate": 0.5}),
    "SegFormer": ("segformer", {**_STAGES, "num_attention_heads": [1] * 4, "drop_path_rate": 0.5}),
    "MobileViT": ("mobilevit", {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "num_attention_heads": 1}),
}


def timm_family(family):
    """Return an encoder, and a function that gives timm's own maps of standardized images."""
    name, options = TIMM[family]
    encoder = _with_random_weights(Encoder(name, options=options))

    def librarys_maps(images):
        is_for_one_size = "img_size" in inspect.signature(type(encoder.model)).parameters
        own = {"strict_img_size": False} if family == "Swin" else {"dynamic_img_size": True} if is_for_one_size else {}
        model = timm.create_model(name, num_classes=0, **options, **({} if family in ("BEiT", "SAM", "Hiera") else own))
        model.load_state_dict(encoder.model.state_dict())
        has_norm = family not in ("SAM 2", "Hiera")
        return model.eval().forward_intermediates(images, norm=has_norm, intermediates_only=True)

    return encoder, librarys_maps


def hugging_face_family(family):
    """Save a model in the folder "model". Return its encoder, and a function that gives the library's own maps."""
    kind, settings = HUGGING_FACE[family]
    model = _with_random_weights(
        transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings))
    )
    model.save_pretrained("model")
    transformers.ViTImageProcessor().save_pretrained("model")
    has_backbone_class = type(model.config) in transformers.MODEL_FOR_BACKBONE_MAPPING
    # FocalNet's backbone class gives each map after the next stage's downsampling, and Hiera's mixes up its tokens.
    maps = _of_backbone if has_backbone_class and family not in ("FocalNet", "Hiera") else _of_model
    return TransformersEncoder("model", pretrained=True).eval(), lambda images: maps(model, images)


def _of_backbone(model, images):
    backbone = transformers.MODEL_FOR_BACKBONE_MAPPING[type(model.config)]  # AutoBackbone would ask the hub
    return backbone.from_pretrained("model", out_features=model.config.stage_names[1:]).eval()(images).feature_maps


def _of_model(model, images):
    model = getattr(model, "vision_model", model)
    kind = model.config.model_type
    if kind == "focalnet":
        maps = []
        for stage in model.encoder.stages[:-1]:
            stage.downsample.register_forward_pre_hook(lambda layer, inputs: maps.append(inputs[0]))
        last = model(images).last_hidden_state
        return [*maps, last.mT.unflatten(2, [side // 32 for side in images.shape[2:]])]
    if kind == "hiera":
        return [maps.movedim(-1, 1) for maps in model(images, output_hidden_states=True).reshaped_hidden_states]
    if kind in ("segformer", "mobilevit"):
        output = model(images, output_hidden_states=True)
        return [*output.hidden_states, output.last_hidden_state]
    if kind == "sam_vision_model":
        return [model(images).last_hidden_state]
    options = {} if kind.startswith("aimv2") else {"interpolate_pos_encoding": True}
    rows, cols = (side // model.config.patch_size for side in images.shape[2:])
    return [model(images, **options).last_hidden_state[:, -rows * cols :].mT.unflatten(2, (rows, cols))]


def without_scale(maps):
    """Standardize each cell. The backbone classes of transformers add new, untrained norms to their maps."""
    return F.layer_norm(maps.movedim(1, -1), maps.shape[1:2], eps=1e-12)


@torch.no_grad()
def _with_random_weights(network):
    """Give every layer a say in the output, and BatchNorm the statistics of a trained network."""
    for name, tensor in network.state_dict(keep_vars=True).items():
        if isinstance(tensor, torch.nn.Parameter) and tensor.dim() > 1:
            tensor.normal_(std=tensor[0].numel() ** -0.5)
        elif isinstance(tensor, torch.nn.Parameter) and not name.endswith("bias"):
            tensor.fill_(1)
        elif name.endswith("running_var"):
            tensor.uniform_(0.5, 1)
        elif name.endswith("num_batches_tracked"):
            tensor.fill_(1)
    return network.eval()
