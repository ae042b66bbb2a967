import math

import numpy as np
import pytest
import torch

from dclfw import PCR, EffectiveRank
from dclfw.metrics import pcr
from support import computed


@pytest.mark.parametrize("tile", [3, 8, 1024])
def test_pcr_does_not_depend_on_its_tiles(monkeypatch, tile):
    images = [torch.randn(count, 6) + torch.randn(6) for count in (5, 1, 9, 4, 7)]
    unit = torch.nn.functional.normalize(torch.cat(images))
    owners = torch.arange(5).repeat_interleave(torch.tensor([5, 1, 9, 4, 7]))
    nearest = (unit @ unit.T).fill_diagonal_(-2).argmax(dim=1)
    monkeypatch.setattr(pcr, "_TILE", tile)
    assert pcr.patch_confusion_rate(images) == pytest.approx(float((owners[nearest] == owners).float().mean()))


@pytest.mark.parametrize("seed", range(3))
def test_pcr_against_a_loop(seed):
    torch.manual_seed(seed)
    features = torch.randn(5, 7, 4) + torch.randn(5, 1, 4)
    flat, hits = features.flatten(0, 1), 0
    for i in range(35):
        nearest = max((j for j in range(35) if j != i), key=lambda j: torch.cosine_similarity(flat[i], flat[j], dim=0))
        hits += nearest // 7 == i // 7
    assert computed(PCR(), features) == pytest.approx({"pcr": hits / 35, "pool_size": 35})


@pytest.mark.parametrize("value", [0.0, 0.3])
def test_pcr_of_constant_features_is_chance(value):
    assert computed(PCR(), torch.full((5, 7, 4), value))["pcr"] == pytest.approx(6 / 34)


def test_the_pool_ignores_repeats_and_the_order_of_arrival():
    features, ids = torch.randn(9, 4, 2, 3), torch.tensor([8, 2, 5, 0, 2, 7, 1, 3, 4, 6, 0])
    shuffled = PCR(max_patches=30)
    for part in ids.split(4):
        shuffled.update(features[part], part)
    assert {key: float(value) for key, value in shuffled.compute().items()} == computed(PCR(), features[:5])


def test_pcr_of_one_image_is_undefined():
    assert math.isnan(computed(PCR(), torch.randn(1, 7, 4))["pcr"])


def test_effective_rank():
    assert computed(EffectiveRank(), torch.eye(6).view(2, 3, 6)) == pytest.approx(6)
    assert computed(EffectiveRank(), torch.ones(2, 9, 6)) == pytest.approx(1, abs=1e-4)
    features = torch.randn(3, 10, 5)
    shares = np.linalg.svd(features.flatten(0, 1).numpy(), compute_uv=False)
    shares /= shares.sum()
    assert computed(EffectiveRank(), features) == pytest.approx(np.exp(-(shares * np.log(shares)).sum()), rel=1e-5)
