"""Pairs filtered by color or by features."""

import json

import pytest
import torch

from dclfw import AllPairs, Distance, Encoder, LookAlike, Neighborhood, UserError, View
from dclfw.testing import check_strategy
from support import TINY, grid_patches


def positives(strategy, progress=1.0):
    """Of the middle patch, in a row whose colors and features are like it at opposite ends."""
    colors = torch.tensor([0.5, 0.9, 0.0, 0.5, 0.1, 0.8, 1.0]).expand(1, 3, 1, 7)
    features = torch.eye(7)[None, [0, 1, 2, 3, 4, 5, 3]]
    view = View(1 - colors.flip(-1), torch.tensor([[0.0, 0, 1, 1]]), original=colors)
    patches = grid_patches((1, 7))._replace(features=features, view=view, progress=progress)
    return strategy(patches, patches).matrix[0, 3].nonzero()[:, 0].tolist()


def test_what_each_cue_keeps():
    assert positives(LookAlike(2, AllPairs())) == [0, 3]
    assert positives(LookAlike(2, Neighborhood(5))) == [3, 5]
    assert positives(LookAlike(2, AllPairs(), "features")) == [3, 6]
    assert positives(LookAlike(3, AllPairs(), "features", warmup=0.2), progress=0.1) == [2, 3, 4]


def test_the_contract_and_a_frozen_reference():
    reference = LookAlike(3, by="reference", reference=Encoder("test_resnet", stride=4)).train()
    for strategy in (LookAlike(), LookAlike(2, Distance(2), "features", warmup=0.9), reference):
        check_strategy(strategy)
    assert not any(layer.training for layer in reference.reference.modules())
    assert not any(parameter.requires_grad for parameter in reference.parameters())
    with pytest.raises(UserError, match="go together"):
        LookAlike(by="reference")


def test_filtering_by_color_lowers_the_bound_on_clean_images(cli):
    def bound(strategy):
        flags = ("--data.noise", 0.05, "--data.val_size", 12, "--model.strategy", strategy, "--json")
        return json.loads(cli("inspect", *TINY, *flags).out)["pairs/bound"]

    assert bound("LookAlike(16, Neighborhood(7))") < 0.5 * bound("Neighborhood(5)")
