import pytest
import torch
from torchmetrics.functional.classification import multiclass_jaccard_index

from dclfw import LinearProbe
from dclfw.metrics.scores.probe import best_scores, class_counts, fit_linear, pooled_scores
from support import computed


def test_the_probe_is_at_the_optimum_of_its_objective():
    labels = torch.randint(-1, 3, (8, 12, 12))
    shares = torch.nn.functional.avg_pool2d((labels[:, None] == torch.arange(3)[:, None, None]).double(), 2)
    features = 5 + 3 * (torch.randn(8, 3, 6, 6) * 0.2 + shares.float())
    classifier = fit_linear(list(zip(features, labels, strict=True)))
    inputs, targets = features.double().movedim(1, -1).flatten(0, 2), shares.movedim(1, -1).flatten(0, 2)
    weight, bias = classifier.weight.clone().requires_grad_(), classifier.bias.clone().requires_grad_()
    loss = -(targets * (inputs @ weight + bias).log_softmax(dim=1)).sum() / targets.sum()
    (loss + 1e-4 * (weight * inputs.std(dim=0)[:, None]).square().sum()).backward()
    assert weight.abs().max() > 0.1
    assert max(weight.grad.abs().max(), bias.grad.abs().max()) < 1e-3


def test_the_probe_scores_held_out_images_only():
    labels = torch.randint(0, 3, (4, 5, 5))
    features, ids = torch.nn.functional.one_hot(labels).movedim(-1, 1).float(), torch.arange(4)
    for val_labels, expected in ((labels, 1), ((labels + 1) % 3, 0)):
        probe = LinearProbe()
        probe.update(features, labels, ids, fit=True)
        assert computed(probe, features, val_labels, ids, False) == {"accuracy": expected, "miou": expected}


def test_a_class_that_is_only_predicted_costs_the_true_class_and_is_no_part_of_the_mean():
    labels = torch.tensor([0] * 10 + [1] * 10)
    predicted = torch.tensor([0] * 10 + [1] * 9 + [2])
    assert pooled_scores(class_counts(predicted, labels))["miou"] == pytest.approx((1 + 9 / 10) / 2)


def test_many_classes_are_resized_a_few_at_a_time(monkeypatch):
    scores = torch.randn(7, 4, 5)
    monkeypatch.setattr("dclfw.metrics.scores.probe._SCORES_AT_ONCE", 3 * 20 * 30)
    expected = torch.nn.functional.interpolate(scores[None], (20, 30), mode="bilinear")[0].argmax(dim=0)
    assert torch.equal(best_scores(scores, (20, 30)), expected)


def test_miou_equals_torchmetrics():
    predicted, labels = torch.randint(0, 4, (500,)), torch.randint(-1, 4, (500,))
    expected = multiclass_jaccard_index(predicted, labels, 4, ignore_index=-1)
    assert pooled_scores(class_counts(predicted, labels))["miou"] == pytest.approx(float(expected), abs=1e-6)
