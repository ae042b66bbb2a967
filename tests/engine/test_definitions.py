"""What a run uses of a plugin, and of its files."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dclfw import FolderData
from dclfw.engine.definitions import Definitions
from dclfw.engine.input_files import contents_of_images

FILES = {
    "mine": "import math\nfrom helper import reach as far\nclass Base: pass\nclass Mine(Base):\n  f = far(math.pi)\n"
    "class Unused: pass\n",
    "helper": "WIDTH = 1\nOTHER = 1\ndef reach(x): return x * WIDTH\n",
}


@pytest.mark.parametrize(
    ("file", "old", "new", "is_same"),
    [
        ("mine", "class Unused: pass", "import os\nSIZE = 3\nclass New(Mine):\n  size = SIZE", True),
        ("mine", "reach as far", "OTHER, reach as far", True),
        ("mine", "class Unused: pass", "if __name__ == '__main__': print(Mine)", True),
        ("helper", "OTHER = 1", "OTHER = 2", True),
        ("helper", "WIDTH = 1", "WIDTH = 2", False),
        ("helper", "x * WIDTH", "x + WIDTH", False),
        ("mine", "class Base: pass", "class Base: size = 3", False),
        ("mine", "import math", "import numpy as math", False),
        ("mine", "class Unused: pass", "Mine.f = 3", False),
        ("mine", "class Unused: pass", "class Mine: pass", False),
    ],
)
def test_only_what_a_class_depends_on_counts(file, old, new, is_same):
    used = Definitions({name: text.encode() for name, text in FILES.items()}).used_by(["Mine"])
    edited = Definitions({name: text.encode() for name, text in {**FILES, file: FILES[file].replace(old, new)}.items()})
    assert all(edited.are_as(name, used[name]) for name in FILES) == is_same


@pytest.mark.parametrize("body", ["import helper", "f = globals()['WID' + 'TH']"])
def test_a_module_that_is_within_reach_as_a_whole_may_only_gain_definitions(body):
    def definitions(helper):
        return Definitions({"mine.py": f"class Mine:\n  {body}".encode(), "helper.py": helper})

    used = definitions(b"WIDTH = 1").used_by(["Mine"])["helper.py"]
    assert definitions(b"WIDTH = 1\nNEW = 2").are_as("helper.py", used)
    assert not definitions(b"WIDTH = 2").are_as("helper.py", used)


def test_one_pixel_of_a_large_uncompressed_image_counts():
    pixels = np.zeros((1200, 1200, 3), np.uint8)
    for split in ("train", "val"):
        Path("data", split).mkdir(parents=True)
        Image.fromarray(pixels).save(f"data/{split}/a.bmp")
    source = FolderData("data").sources.train
    before = contents_of_images("images", source)
    pixels[40, 40] = 1
    Image.fromarray(pixels).save("data/train/a.bmp")
    assert contents_of_images("images", source) != before
