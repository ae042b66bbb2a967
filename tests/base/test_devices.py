import pytest

from dclfw import UserError
from dclfw.base.devices import device_of


@pytest.mark.parametrize(
    ("accelerator", "has_gpu", "expected"),
    [("auto", True, "cuda"), ("auto", False, "cpu"), ("cpu", True, "cpu"), ("gpu", True, "cuda")],
)
def test_the_device_follows_the_accelerator(monkeypatch, accelerator, has_gpu, expected):
    monkeypatch.setattr("torch.cuda.is_available", lambda: has_gpu)
    assert device_of(accelerator).type == expected


@pytest.mark.parametrize("accelerator", ["cuda", "gpu", "mps", "cup"])
def test_an_accelerator_that_cannot_be_had_is_refused(monkeypatch, accelerator):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(UserError, match=f"--trainer.accelerator .*{accelerator}"):
        device_of(accelerator)
