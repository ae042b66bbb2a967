"""Resuming never mixes two experiments."""

import runpy
import shutil
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import dclfw
from dclfw import UserError, runs
from dclfw.core.user_code import code_of
from dclfw.data.files.fingerprint import differences, file_mark, fingerprint
from dclfw.data.layouts.detect import open_layout
from dclfw.engine.inputs import Inputs
from image_files import sharded
from labelled_files import write_coco, write_voc
from support import BARE, SAME_COLUMN, SMALL_BARE, TINY, metrics, miniature, write_folder

LONGER = ("--trainer.max_epochs", 2)


def fit(root):
    return "fit", *miniature("spectral_pixcontrast", root), "--run_dir", "a"


@pytest.mark.slow
def test_changed_images_are_named_and_one_flag_accepts_them(cli):
    write_folder(Path("data"), {"train": 8, "val": 3})
    cli(*fit("data"))
    config = Path("a/config.yaml").read_text()
    for kind, suffix in (("images", "jpg"), ("masks", "png")):
        Path(f"data/{kind}/train/7.{suffix}").rename(f"data/{kind}/train/new.{suffix}")
    shutil.copy("data/images/train/0.jpg", "data/images/train/1.jpg")
    shutil.copy("data/masks/val/0.png", "data/masks/val/2.png")
    error = cli(*fit("data"), *LONGER, status=2).err
    assert "the training images: 1 added (new.jpg); 1 removed (7.jpg); 1 changed (1.jpg)\n" in error
    assert "the validation images: 1 with other labels (2.jpg)\n" in error
    assert (Path("a/config.yaml").read_text(), list(metrics("a"))) == (config, [-1, 0])
    assert "1 added (new.jpg)" in cli(*fit("data"), "--accept_changes", *LONGER).err
    assert "accept_changes" not in Path("a/config.yaml").read_text()
    assert "added" not in cli(*fit("data"), *LONGER).err


@pytest.mark.slow
def test_the_same_data_may_move_and_workers_and_logging_may_change(cli):
    write_folder(Path("data"), {"train": 8, "val": 3})
    cli(*fit("data"))
    shutil.move(shutil.copytree("data", "copy", copy_function=shutil.copyfile), "elsewhere")
    shutil.rmtree("data")
    harmless = ("--data.num_workers", 1, "--trainer.log_every_n_steps", 1, "--trainer.val_check_interval", 1)
    cli(*fit("elsewhere/"), *LONGER, *harmless)
    assert list(metrics("a")) == [-1, 0, 1]
    write_folder(Path("other"), {"train": 8, "val": 3}, size=(64, 64))
    assert "8 changed" in cli(*fit("other"), status=2).err


@pytest.mark.parametrize("layout", ["voc", "coco", "shards"])
def test_a_fingerprint_follows_the_content_and_not_the_place(layout):
    def write(root):
        if layout == "shards":
            return sharded(write_folder(Path(f"{root}-files"), {"train": 3}, masks=False), Path(root), "{}/{}.tar")
        return {"voc": write_voc, "coco": write_coco}[layout](Path(root))

    def of(root):
        return fingerprint(open_layout(root).images("train"))

    before, root = of(write("one")), write("two")
    assert differences(before, of(root)) == []
    source = open_layout(root).images("train")
    path = source.label_file(0) or source.path(0).parent
    if layout == "shards":
        path = next(parent for parent in source.path(0).parents if parent.is_file())
        path.write_bytes(path.read_bytes().replace(source.content(0), source.content(0)[:-3] + b"abc"))
    else:
        path.write_bytes(path.read_bytes() + b" ")
    (found,) = differences(before, of(root))
    assert ("changed" if layout == "shards" else "with other labels") in found


@pytest.mark.parametrize("size", [1, 2**16, 2**16 + 1, 2**20 - 5, 2**20])
def test_every_byte_of_a_file_up_to_a_mebibyte_counts(size):
    Path("file").write_bytes(bytes(size))
    marks = {file_mark(Path("file"))}
    places = sorted({0, size - 1, *np.random.default_rng(0).integers(size, size=20).tolist()})
    for place in places:
        Path("file").write_bytes(bytes(place) + b"x" + bytes(size - place - 1))
        marks.add(file_mark(Path("file")))
    assert len(marks) == len(places) + 1
    assert size > 2**16 or file_mark(Path("file")) == (size, zlib.crc32(Path("file").read_bytes()))


@pytest.mark.parametrize("layout", ["files", "shards"])
def test_an_edit_outside_the_sample_of_a_large_set_counts(layout, monkeypatch):
    monkeypatch.setattr("dclfw.data.files.contents._MOST_WHOLE_FILES", 1)
    monkeypatch.setattr("dclfw.data.files.fingerprint._MOST_READ_FILES", 1)
    root = write_folder(Path("data"), {"train": 6, "val": 2}, masks=False)
    if layout == "shards":
        root = sharded(root, Path("shards"), "{}/{}.tar")

    def inputs(root):
        model, config = dclfw.MSEContrast(torch.nn.Conv2d(3, 4, 8, 8)), {"plugins": [], "ckpt_path": None}
        return Inputs(SimpleNamespace(model=model, datamodule=dclfw.FolderData(root), config=config), {})

    saved = {"inputs": inputs(root).record}
    assert inputs(shutil.copytree(root, "copy", copy_function=shutil.copyfile)).changes_since(saved) == []
    last = max(root.glob("train/*"))
    last.write_bytes(last.read_bytes()[:-1] + b"x")
    (change,) = inputs(root).changes_since(saved)
    assert change.startswith("the training images")


def test_a_live_dataset_is_checked_by_its_pixels():
    def train(images):
        data = dclfw.DatasetData(
            torch.utils.data.TensorDataset(images), batch_size=4, views={"crop": dclfw.Crop(14, count=2)}
        )
        runs.fit("synthetic", {"data": data, **{k: v for k, v in SMALL_BARE.items() if not k.startswith("data.")}}, "a")

    train(images := torch.rand(10, 32, 14, 14))
    train(images + 1e-7)
    with pytest.raises(UserError, match=r"training images: 8 changed \(item 0, "):
        train(images.flip(0))


def test_a_fixed_matrix_counts_by_its_values(cli):
    def command(path):
        return "fit", *BARE, "--model.strategy", "Fixed", "--model.strategy.path", path, "--run_dir", "a"

    np.save("B.npy", np.eye(196))
    cli(*command("B.npy"))
    np.savetxt("B.csv", np.eye(196), delimiter=";")
    cli(*command("B.csv"))
    np.save("B.npy", np.ones((196, 196)))
    assert "the Fixed matrix of the term main" in cli(*command("B.npy"), *LONGER, status=2).err


@pytest.mark.slow
def test_a_plugin_counts_by_its_code_with_the_modules_and_files_that_it_uses(cli):
    plugin = SAME_COLUMN.replace("        rows,", "        import my_pairs_helper\n        rows,").replace(
        "    def matrix", "    def __init__(self, table: str):\n        super().__init__()\n\n    def matrix"
    )
    files = {"mine.py": plugin, "my_pairs_helper.py": "WIDTH = 1\n", "table.txt": "1 2"}
    for name, text in files.items():
        Path(name).write_text(text)
    command = ("fit", *TINY, "--plugins", "mine.py", "--model.strategy", "SameColumn(table='table.txt')")
    cli(*command, "--run_dir", "a")
    Path("mine.py").write_text('"""A docstring."""\n# A comment.\n' + plugin.replace("\n\n", "\n\n\n"))
    cli(*command, "--run_dir", "a")
    for name, text in files.items():
        Path(name).write_text(text.replace("==", "<=").replace("1", "3"))
    error = cli(*command, *LONGER, "--run_dir", "a", status=2).err
    assert "the file of model.strategy.table\n  the plugin mine.py\n  the plugin my_pairs_helper.py\n" in error
    cli(*command, *LONGER, "--accept_changes", "--run_dir", "a")
    assert [row["pairs/per_patch"] for row in metrics("a").values()] == [14, 14, 14 * 7.5]


@pytest.mark.slow
def test_after_a_recipe_has_changed_the_message_gives_a_command_that_resumes(cli):
    Path("recipe.yaml").write_text("extends: synthetic\nmodel: {optimizer: {lr: 0.003}}")
    cli("fit", "--config", "recipe.yaml", *TINY[2:], "--run_dir", "a")
    Path("recipe.yaml").write_text("extends: synthetic\nmodel: {optimizer: {lr: 0.004}}")
    error = cli("fit", "--config", "recipe.yaml", *TINY[2:], "--run_dir", "a", status=2).err
    assert "Resuming" in cli(*error.rpartition(": dclfw ")[2].split(), *LONGER).err


def held_out(data):
    return {data.sources.val.path(index).name for index in range(len(data.sources.val))}


def test_adding_images_moves_none_into_the_held_out_part():
    Path("data").mkdir()
    Image.new("RGB", (4, 4)).save("image.png")
    names, before = [f"{number}.png" for number in np.random.default_rng(0).permutation(600)], set()
    for count in range(100, 601, 100):
        for name in names[count - 100 : count]:
            shutil.copy("image.png", Path("data", name))
        now = held_out(dclfw.FolderData("data", monitor_size=32))
        assert now - before <= set(names[count - 100 : count])
        assert before <= now or len(now) == 32
        before = now
    everything = held_out(dclfw.FolderData("data"))
    assert 60 - 3 * 7.4 < len(everything) < 60 + 3 * 7.4, "a tenth, within three standard deviations"
    assert len(everything & held_out(dclfw.FolderData("data", seed=1))) < 20


def test_a_class_in_a_script_counts_by_its_methods_and_constants():
    def digest(**changes):
        text = "import dclfw\nclass Mine(dclfw.Identity):\n  WIDTH = {width}\n  @staticmethod\n  def f(): return {f}\n"
        path = Path(f"script{len(list(Path().glob('script*')))}.py")
        path.write_text(text.format(**{"width": 1, "f": 1, **changes}))
        return code_of([], [runpy.run_path(str(path), run_name="__main__")["Mine"]()])["the class Mine"]

    assert digest() == digest(f="1  # a remark")
    assert len({digest(), digest(width=2), digest(f=2)}) == 3


def test_other_data_is_noticed_where_there_is_no_fingerprint(cli):
    Path("mine.py").write_text(
        "import dclfw, lightning\nclass Mine(lightning.LightningDataModule):\n"
        "    def __init__(self, root: str):\n"
        "        super().__init__()\n"
        "        data = dclfw.SyntheticData(train_size=8, val_size=4, batch_size=4)\n"
        "        self.train_dataloader, self.val_dataloader = data.train_dataloader, data.val_dataloader\n"
        "        self.on_after_batch_transfer = data.on_after_batch_transfer\n"
    )
    settings = [f"--{key}={value}" for key, value in SMALL_BARE.items() if not key.startswith("data.")]
    for root, status in (("one", 0), ("two", 2)):
        Path(root).mkdir()
        data = ("--plugins", "mine.py", "--data", "Mine", "--data.root", root)
        result = cli("fit", "--config", "synthetic", *settings, *data, "--run_dir", "a", status=status)
    assert "data.root: one -> two" in result.err


def test_a_checkpoint_that_a_run_did_not_begin_from_is_refused(cli, tiny_run):
    command = ("fit", *BARE, "--run_dir", "a", "--ckpt_path")
    cli(*command, tiny_run / "checkpoints/last.ckpt", *LONGER)
    assert "Resuming" in cli(*command, tiny_run / "checkpoints/last.ckpt", *LONGER).err
    assert "did not begin from" in cli(*command, tiny_run / "checkpoints/best.ckpt", *LONGER, status=2).err


def test_a_class_in_a_script_counts_with_the_functions_and_constants_that_it_names():
    def digests(reach=1, sign="+", unused=1):
        path = Path(f"script{len(list(Path().glob('script*')))}.py")
        path.write_text(
            f"import dclfw\nREACH = {reach}\nUNUSED = {unused}\ndef far(x): return x {sign} REACH\n"
            "class Mine(dclfw.Identity):\n  def f(self): return far(1)\n"
        )
        return str(code_of([], [runpy.run_path(str(path), run_name="__main__")["Mine"]()]))

    assert digests() == digests(unused=2)
    assert len({digests(), digests(reach=2), digests(sign="-")}) == 3
