"""A Hugging Face model gets the pixels that its own image processor gives it."""

from pathlib import Path

import pytest
import torch
import transformers
from torchvision.transforms.functional import to_pil_image

from dclfw import UserError, load_backbone, runs
from hub_models import write_model

UNCHANGED_SIZE = {"do_resize": False, "do_center_crop": False}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("CLIPImageProcessor", {}),
        ("MobileViTImageProcessor", {}),  # BGR from 0 to 1, though its file states a mean and a std
        ("EfficientNetImageProcessor", {}),  # which divides by the std twice
        ("ViTImageProcessor", {"do_rescale": False}),
    ],
)
def test_features_are_those_of_the_processors_pixels_also_in_an_export(kind, settings):
    model = write_model(Path("m"), "convnext")
    processor = getattr(transformers, kind)(**UNCHANGED_SIZE, **settings)
    processor.save_pretrained("m")
    image = to_pil_image(torch.rand(3, 64, 96) * torch.tensor([1, 0.5, 0.2])[:, None, None])
    expected = model(processor(image, return_tensors="pt").pixel_values.float()).last_hidden_state[0]
    runs.export("m", format="transformers", out="out")
    for folder in ("m", "out"):
        torch.testing.assert_close(load_backbone(folder)(image), expected, rtol=1e-3, atol=1e-5)


def test_stated_statistics_are_kept_to_the_last_digit_also_from_within_another_processor():
    write_model(Path("m"), "clip")
    Path("m/preprocessor_config.json").unlink()
    processor = transformers.CLIPImageProcessor()
    transformers.CLIPProcessor(processor, transformers.BertTokenizer()).save_pretrained("m")
    assert torch.equal(load_backbone("m").encoder.std.flatten(), torch.tensor(processor.image_std))


def test_a_missing_processor_is_said_and_a_damaged_file_is_refused(caplog):
    write_model(Path("m"))
    Path("m/preprocessor_config.json").write_text("{")
    with pytest.raises(UserError, match="JSON"):
        load_backbone("m")
    Path("m/preprocessor_config.json").unlink()
    assert load_backbone("m").encoder.mean.flatten().tolist() == pytest.approx([0.485, 0.456, 0.406])
    assert "No image processor was found for m" in caplog.text
    weights = Path("m/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(UserError, match="Cannot load 'm'"):
        load_backbone("m")
