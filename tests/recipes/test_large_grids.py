import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dclfw import graph
from dclfw.core import geometry
from support import metrics


class Largest(TorchDispatchMode):
    values = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.layout == torch.strided:
            self.values = max(self.values, result.numel())
        return result


@pytest.mark.slow
@pytest.mark.parametrize(("module", "side"), [("SpectralContrast", 128), ("MSEContrast", 128), ("InfoNCEContrast", 64)])
def test_a_large_grid_trains_without_a_dense_matrix(cli, masked_folder, module, side):
    with Largest() as largest:
        cli(
            *("fit", "--config", "folder", "--data.root", masked_folder, "--model", module, "--vars.view", 2 * side),
            *("--model.encoder", "{name: test_resnet, stride: 2}", "--model.strategy", "Neighborhood"),
            *("--model.projector", "{hidden: [], dim: 8}", "--data.batch_size", 1, "--data.monitor_size", 1),
            *("--trainer.max_steps", 1, "--trainer.num_sanity_val_steps", 0, "--probe.every_n_epochs", 0),
            *("--wandb.mode", "disabled", "--run_dir", "a"),
        )
    assert largest.values < min(side**4 / 2, 2**24)
    row, line = metrics("a")[0], graph.spectrum(geometry.window((1, side), 1))
    assert row["pairs/per_patch"] == pytest.approx((3 * side - 2) ** 2 / side**2)
    assert row["pairs/mu_k1"] == pytest.approx(float(torch.outer(line, line).flatten().topk(9).values[-1]))
