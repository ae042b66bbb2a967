"""Strategies with parameters, and the plugins of docs/strategies.md."""

import json
import re
from pathlib import Path

import pytest
import torch

import dclfw
from dclfw import Nearest, PairStrategy, UserError, runs
from dclfw.testing import check_strategy
from pair_measures import measure_pairs
from support import (
    BARE,
    REPO,
    SMALL_BARE,
    TINY,
    TWO,
    assert_same_runs,
    grid_patches,
    metrics,
    random_pairs,
    spawn,
    weights,
)

PLUGINS = {
    re.search(r"class (\w+)", text)[1]: text
    for text in re.findall(r"```python\n(.*?)```", (REPO / "docs/strategies.md").read_text(), re.DOTALL)
}
WINDOW = ("--plugins", "my_pairs.py", "--model.strategy", "LearnedWindow")


def plugin(name):
    Path("my_pairs.py").write_text(PLUGINS[name])
    exec(PLUGINS[name], names := {"__name__": "example"})
    return names[name]


@pytest.mark.parametrize(
    "loss",
    [
        *(dclfw.SpectralLoss(negatives) for negatives in ("batch", "image")),
        *(dclfw.InfoNCELoss(negatives, queue_size=8) for negatives in ("batch", "image", "queue")),
        *(dclfw.MSELoss(), dclfw.DistillationLoss(), dclfw.VICRegLoss()),
    ],
    ids=lambda loss: type(loss).__name__,
)
def test_every_loss_has_the_right_gradient_for_a_b_with_zeros(loss):
    pairs, scales = random_pairs(0, "weighted", dim=8), torch.rand(5, 6, dtype=torch.float64).requires_grad_()
    loss.build(8)
    assert torch.autograd.gradcheck(lambda x: loss.double()(pairs._replace(matrix=pairs.matrix * x.exp())), [scales])


def test_a_learned_window_shrinks_and_is_inspected_as_learned(cli):
    plugin("LearnedWindow")
    cli("fit", *TINY, *WINDOW, "--probe.every_n_epochs", 0, "--run_dir", "a")
    widths, mus = ([row[key] for row in metrics("a").values()] for key in ("strategy/log_width", "pairs/mu_k1"))
    assert widths[0] == 0 > widths[-1]
    assert mus[-1] > mus[0]
    found = json.loads(cli("inspect", *TINY, *WINDOW, "--ckpt_path", "a/checkpoints/last.ckpt", "--json").out)
    assert (*found["parameters"]["log_width"], found["pairs/mu_k1"]) == pytest.approx((widths[-1], mus[-1]))


@pytest.mark.slow
def test_a_learned_window_resumes_exactly(cli):
    plugin("LearnedWindow")
    cli("fit", *BARE, *WINDOW, "--trainer.max_epochs", 2, "--run_dir", "a")

    class Interrupt(dclfw.Diagnostic):
        def on_train_epoch_start(self, trainer, module):
            if trainer.current_epoch == 1 and Path("cut").exists():
                raise ZeroDivisionError

    Path("cut").touch()
    overrides = {**SMALL_BARE, "plugins": ["my_pairs.py"], "model.strategy": "LearnedWindow"}
    overrides |= {"trainer.max_epochs": 2, "trainer.callbacks": [Interrupt()]}
    with pytest.raises(ZeroDivisionError):
        runs.fit("synthetic", overrides, "b")
    Path("cut").unlink()
    runs.fit("synthetic", overrides, "b")
    torch.testing.assert_close(weights("a"), weights("b"), atol=0, rtol=0)


@pytest.mark.slow
def test_a_learned_window_on_two_processes(cli):
    plugin("LearnedWindow")
    command = ("fit", *TINY, *WINDOW, "--model.optimizer", "SGD(lr=0.001)", "--trainer.max_epochs", 2)
    cli(*command, "--run_dir", "one")
    spawn("-m", "dclfw", *command, *TWO, "--data.batch_size", 4, "--run_dir", "two")
    assert_same_runs("one", "two")
    assert weights("two")["terms.main.strategy.log_width"] != 0


def test_the_manuals_plugins_give_the_pairs_that_they_promise(masked_folder):
    def measured(strategy, **options):
        torch.manual_seed(0)
        data = dclfw.FolderData(masked_folder, views={"crop": dclfw.Crop(64, count=2)}, **options)
        return measure_pairs(data, strategy)

    segments, depth = {"segments": "masks"}, {"depth": "masks"}
    assert measured(plugin("OneSegment")(), maps=segments) == measured(dclfw.SameSegment(), maps=segments)
    assert measured(plugin("SimilarDepth")(), maps=depth)[0] < measured(dclfw.Neighborhood(5), maps=depth)[0] / 2
    frames = dclfw.NearbyFrame()
    assert measured(plugin("MutualNearest")(), partner=frames) == measured(Nearest(mutual=True), partner=frames)


def test_the_manuals_plugins_are_short():
    assert [len(text.splitlines()) <= 20 for text in PLUGINS.values()] == [True] * 6


class Threshold(PairStrategy):
    aligned = False

    def __init__(self):
        super().__init__()
        self.limit = torch.nn.Parameter(torch.tensor(0.5))

    def matrix(self, anchor, target):
        return torch.cdist(anchor.boxes, target.boxes) < self.limit


def test_a_parameter_that_cannot_learn_and_a_wrong_claim_are_pointed_out(caplog):
    with pytest.raises(AssertionError, match="Threshold's parameter limit gets no gradient"):
        check_strategy(Threshold())
    assert caplog.text.count("they cannot learn") == 1
    frozen = Threshold().requires_grad_(False)
    check_strategy(frozen)
    frozen.needs_coordinates = False
    with pytest.raises(AssertionError, match="compares the boxes of the two views"):
        check_strategy(frozen)


@pytest.mark.parametrize("keep", [None, 2])
def test_mutual_nearest_against_a_double_loop(keep):
    anchor, target = (side.detach() for side in random_pairs(1, anchors=9, targets=8)[:2])
    found = Nearest(mutual=True, keep=keep)(anchor, target).matrix
    for image in range(1, 4):
        rows, cols = (side.valid[image].nonzero().flatten().tolist() for side in (anchor, target))
        like = {
            (i, j): torch.cosine_similarity(anchor[0][image, i], target[0][image, j], 0) for i in rows for j in cols
        }
        pairs = [p for p in like if all(like[q] <= like[p] for q in like if q[0] == p[0] or q[1] == p[1])]
        assert found[image].nonzero().tolist() == sorted(map(list, sorted(pairs, key=like.get, reverse=True)[:keep]))


@pytest.mark.parametrize(
    ("strategy", "shape"),
    [
        (dclfw.Distance(), "2 x 262144 x 262144"),
        (dclfw.LookAlike(by="features"), "2 x 262144 x 262144"),
        (dclfw.AllPairs(), "262144 x 262144"),
        (dclfw.Neighborhood(401), "262144 x 262144"),
    ],
)
def test_a_b_that_would_not_fit_is_refused_before_it_is_built(strategy, shape, monkeypatch):
    monkeypatch.setattr("dclfw.strategies.size.memory_of", lambda device: 16 * 10**9)
    patches = grid_patches((512, 512), [(0, 0, 1, 1)] * 2, dim=1)
    with pytest.raises(UserError, match=f"dense B of {shape}. That is (550|275) GB.* has 16 GB"):
        strategy(patches, patches)
    assert dclfw.Identity()(patches, patches).degrees().sum() == 2 * 512**2
