import pytest
from PIL import Image

from dclfw import UserError
from dclfw.data.files.skipped import Skipped
from image_files import loaded


def test_a_file_is_named_once_and_counts_until_it_is_mended_or_gone(tmp_path, caplog):
    skipped = Skipped()
    for name in ("a.png", "b.png", "a.png"):
        (tmp_path / name).write_text("corrupt")
        with pytest.raises(UserError) as caught:
            loaded(name)
        skipped.add([str(caught.value)])
    assert caplog.text.count("a.png") == 1
    skipped.check(total=20, most=0.1)
    with pytest.raises(UserError, match="2 of 19 images"):
        skipped.check(total=19, most=0.1)
    Image.new("RGB", (4, 4)).save("a.png")
    skipped.check(total=19, most=0.1)
    (tmp_path / "b.png").unlink()
    skipped.check(total=19, most=0)
