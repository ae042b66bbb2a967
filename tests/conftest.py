import gc
import os
import signal
import sys
from pathlib import Path
from unittest import mock

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", OMP_NUM_THREADS="1")
if not os.environ.get("DCLFW_TEST_GPU"):  # which `make test-gpu` sets. The other tests expect a CPU's exact results.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or else each process that a test starts compiles dclfw again

import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image

import dclfw
from dclfw import runs
from dclfw.cli import main
from support import TINY, Result, write_folder
from weight_files import resnet_run

IMPORTED = frozenset(sys.modules)

gc.set_threshold(50_000)  # as in the command's own process
gc.freeze()  # or else each full collection walks through all that torch has imported
signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's background job starts with Ctrl-C ignored


@pytest.fixture(autouse=True, scope="session")
def proposal_cache(tmp_path_factory):
    os.environ["DCLFW_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own working directory, environment, seed and plugins."""
    environment = dict(os.environ)
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    yield
    os.environ.clear()
    os.environ.update(environment)
    for name in sys.modules.keys() - IMPORTED:
        if name.startswith(("dclfw_plugin_", "my_pairs")):
            del sys.modules[name]


@pytest.fixture(autouse=True)
def few_curves(request, monkeypatch):
    """A report's curves take as long to draw as a tiny run to train, so only the tests of reports get them."""
    if request.path.parent.name != "reports":
        monkeypatch.setattr("dclfw.reports.run_report._curves", lambda *_: [])


@pytest.fixture
def cli(capfd):
    """The real command, in this process. It must end with the expected status."""

    def run(*args, status=0):
        capfd.readouterr()
        code = main([str(arg) for arg in args])
        result = Result(*capfd.readouterr())
        assert code == status, result.err
        return result

    return run


@pytest.fixture(scope="session")
def masked_folder(tmp_path_factory):
    root = write_folder(tmp_path_factory.mktemp("masked"), {"train": 12, "val": 5})
    files = sorted(root.rglob("*"))
    yield root
    assert sorted(root.rglob("*")) == files, "Tests share this folder, so they must only read it."


@pytest.fixture(scope="session")
def unlabelled(tmp_path_factory):
    """Images without masks, and two networks that have nothing to do with each other."""
    root = write_folder(tmp_path_factory.mktemp("unlabelled"), {"images/train": 8, "images/val": 5}, masks=False)
    for name in ("start", "other"):
        network = dclfw.Encoder("test_resnet")
        network(dclfw.View(torch.rand(4, 3, 32, 32), torch.zeros(4, 4)))  # which gives BatchNorm statistics
        runs.export(network, format="timm", out=root / name)
    return root


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder with two small models that count as trained: the Hugging Face "vit" and the timm export "cnn"."""
    from hub_models import write_model

    folder = tmp_path_factory.mktemp("models")
    write_model(folder / "vit")
    student = dclfw.Encoder("test_resnet")
    student(dclfw.View(torch.rand(4, 3, 32, 32), torch.zeros(4, 4)))  # which gives BatchNorm statistics
    runs.export(student, format="timm", out=folder / "cnn")
    return folder


@pytest.fixture
def real_data():
    root = os.environ.get("DCLFW_TEST_DATA")
    if not root or not Path(root).is_dir():
        pytest.skip("DCLFW_TEST_DATA does not name a folder of real images")
    return Path(root)


@pytest.fixture
def lightly():
    os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # or else importing it would call home
    import lightly.loss
    import lightly.models.utils

    return lightly


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A run directory with known ResNet weights. Tests share it, so they only read it."""
    return resnet_run(tmp_path_factory.mktemp("run"))


@pytest.fixture
def export(cli):
    def command(model, kind, *flags, out="out", status=0):
        return cli("export", model, "--format", kind, "--out", out, *flags, status=status)

    return command


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """The directory of a plain fit with the flags TINY. Tests share it, so they only read it."""
    directory = tmp_path_factory.mktemp("tiny")
    with mock.patch.dict(os.environ):
        assert main(["fit", *map(str, TINY), "--run_dir", str(directory)]) == 0
    return directory


@pytest.fixture
def drawn(monkeypatch):
    """Return the axes of the figure that was saved last, after checking that the given file has its size."""
    saved, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *args, **kwargs: saved.append(args[0]) or save(*args, **kwargs))

    def axes(path):
        with Image.open(path) as picture:
            assert picture.size == pytest.approx(tuple(saved[-1].bbox.size), abs=1)
        return saved[-1].axes

    return axes


@pytest.fixture
def launched(monkeypatch):
    """The names of the jobs that a study starts. They run in this process, which saves importing torch for each."""
    names = []

    def call_here(call, log_path, threads, gpus):
        names.extend(job.name for job in call.args[0])
        call()

    monkeypatch.setattr("dclfw.studies.jobs.call_apart", call_here)
    return names
