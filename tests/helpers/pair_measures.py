"""What `dclfw inspect` says of a strategy's pairs, without the cost of a config."""

import torch

import dclfw


def measure_pairs(data, strategy):
    """Return alpha and the positives per patch on a datamodule's monitor set."""
    model = dclfw.MSEContrast(torch.nn.Conv2d(3, 8, 8, 8), strategy=strategy, projector=dclfw.Head()).eval()
    model.prepare(data)
    alpha, counts = dclfw.Alpha(), dclfw.PairCounts()
    for batch in data.val_dataloader():
        pairs = model(data.on_after_batch_transfer(batch, 0))["pairs"]["main"]
        alpha.update(pairs, batch.labels)
        counts.update(pairs)
    return float(alpha.compute()), float(counts.compute()["per_patch"])
