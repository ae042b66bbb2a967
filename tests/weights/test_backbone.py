import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from dclfw import UserError, load_backbone
from dclfw.core.pixel_values import Values

PIXELS = np.random.default_rng(0).integers(256, size=(8, 12, 3), dtype=np.uint8)
TENSOR = torch.from_numpy(PIXELS).permute(2, 0, 1)


@pytest.fixture
def backbone():
    return load_backbone(nn.Conv2d(3, 5, 4, 4))


@pytest.mark.parametrize(
    "image",
    [Image.fromarray(PIXELS), Image.fromarray(PIXELS).convert("RGBA"), PIXELS, PIXELS / 255, TENSOR, TENSOR / 255],
)
def test_one_image_in_any_form_gives_its_map(backbone, image):
    torch.testing.assert_close(backbone(image), backbone(TENSOR[None] / 255)[0])


def test_batches_of_bytes_gray_images_and_reversed_arrays(backbone):
    for batch in (PIXELS[None], TENSOR[None], torch.from_numpy(PIXELS[None] / 255), PIXELS[None, ..., [0, 1, 2, 0]]):
        torch.testing.assert_close(backbone(batch), backbone(TENSOR[None] / 255))
    for gray in (PIXELS[..., 0], Image.fromarray(PIXELS[..., 0])):
        torch.testing.assert_close(backbone(gray), backbone(TENSOR[[0, 0, 0]]))
    torch.testing.assert_close(backbone(PIXELS[..., ::-1]), backbone(TENSOR.flip(0)))


def test_wider_numbers_need_a_value_range(backbone):
    wide, expected = 10 * PIXELS.astype(np.uint16), backbone(PIXELS)
    with pytest.raises(UserError, match="Give uint8"):
        backbone(wide)
    with pytest.raises(UserError, match="not a str"):
        backbone("photo.jpg")
    backbone.values = Values(((0, 2550),))
    torch.testing.assert_close(backbone(wide), expected)
