"""The linear segmentation probe."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchmetrics import Metric

from dclfw.core.geometry import IGNORE
from dclfw.core.labels import bands_of, nearest_labels, paired_runs, patch_shares, unpacked
from dclfw.metrics.pool import gather_by_id

_ITERATIONS = 80
_ADDED_TO_STD = 1e-6
_SCORES_AT_ONCE = 2**24  # bounds the memory for any number of classes
_MOST_PREDICTED = 2**19  # pixels. Of a larger mask, neighboring pixels share a predicted class.
PENALTY = 1e-4

Predict = Callable[[Tensor, Sequence[int]], Tensor]
"""Gives the classes (H, W) of features (D, h, w), at the size (H, W)."""


class LinearClassifier(NamedTuple):
    """Logits for the ``classes`` that were seen in fitting, from raw features."""

    weight: Tensor
    bias: Tensor
    classes: Tensor

    def to(self, device: torch.device | str) -> "LinearClassifier":
        """Return the classifier on another device."""
        return LinearClassifier(self.weight.to(device), self.bias.to(device), self.classes.to(device))

    def predict(self, features: Tensor, size: Sequence[int]) -> Tensor:
        """Return the classes (H, W) of features (D, h, w), through bilinearly upsampled logits."""
        logits = torch.einsum("dhw,dc->chw", features.to(self.weight), self.weight) + self.bias[:, None, None]
        return self.classes[best_scores(logits, size)]


def best_scores(scores: Tensor, size: Sequence[int]) -> Tensor:
    """Return which of the maps (C, h, w) is highest at each pixel (H, W), once they are resized bilinearly."""
    at_once = max(1, _SCORES_AT_ONCE // (size[0] * size[1]))
    highest = scores.new_full(tuple(size), -math.inf, dtype=torch.float32)
    best = torch.zeros_like(highest, dtype=torch.long)
    for first in range(0, len(scores), at_once):
        maps = scores[None, first : first + at_once].float().contiguous(memory_format=torch.channels_last)
        values, indices = F.interpolate(maps, tuple(size), mode="bilinear")[0].movedim(0, -1).max(dim=-1)
        best = torch.where(values > highest, first + indices, best)
        highest = highest.maximum(values)
    return best


def fit_linear(examples: Iterable[tuple[Tensor, Tensor]]) -> LinearClassifier | None:
    """Fit the probe on pairs of features (D, h, w) and labels (H, W). Return None if no pixel is labelled."""
    patches, by_image = [], []
    for features, labels in examples:
        patches.append(features.flatten(1))
        by_image.append(patch_shares(labels, features.shape[1:]))
    classes = torch.cat([own_classes for _, own_classes in by_image]).unique()
    if not len(classes):
        return None
    shares = [own_shares @ (own_classes[:, None] == classes).float() for own_shares, own_classes in by_image]
    return fit_patches(patches, torch.cat(shares), classes)


def fit_patches(
    features: Sequence[Tensor], shares: Tensor, classes: Tensor, penalty: float = PENALTY
) -> LinearClassifier:
    """Fit the probe on single patches: a logistic regression from standardized features to class shares.

    Args:
        features: Groups of patches, each (D, M).
        shares: (patches, classes), how much of each patch, in all groups, each class covers.
        classes: The index that each column of ``shares`` stands for.
        penalty: The factor of the squared weights in the loss.
    """
    with torch.inference_mode(False), torch.no_grad():
        # In float64, since an unconverged search would blow rounding differences up into differences of the score.
        inputs = features[0].new_empty(len(features[0]), len(shares), dtype=torch.float64)
        torch.cat(list(features), dim=1, out=inputs)
        mean = inputs.mean(dim=1)
        std = inputs.std(dim=1, correction=0) + _ADDED_TO_STD
        inputs = inputs.sub_(mean[:, None]).div_(std[:, None])
        targets = (shares.T.double() / shares.sum()).contiguous()
        mass = targets.sum(dim=0)
        weight = inputs.new_zeros(len(classes), len(inputs))
        bias = inputs.new_zeros(len(classes))

        def loss_and_gradient() -> Tensor:
            log_p = torch.addmm(bias[:, None], weight, inputs).log_softmax(dim=0)
            error = log_p.exp().mul_(mass).sub_(targets)
            weight.grad = error @ inputs.T + 2 * penalty * weight
            bias.grad = error.sum(dim=1)
            return penalty * weight.square().sum() - targets.flatten() @ log_p.flatten()

        torch.optim.LBFGS([weight, bias], max_iter=_ITERATIONS, line_search_fn="strong_wolfe").step(loss_and_gradient)
        # The standardization is folded into the weights, so that the classifier takes raw features.
        return LinearClassifier((weight / std).T, bias - weight @ (mean / std), classes)


def class_counts(predicted: Tensor, labels: Tensor) -> Tensor:
    """Return (classes, 3): each class's number of rightly predicted pixels, predicted pixels and labelled pixels."""
    predicted, labels, pixels = paired_runs(predicted, labels)
    counted = labels != IGNORE
    predicted, labels, pixels = predicted[counted], labels[counted], pixels[counted]
    length = int(max(predicted.max(), labels.max())) + 1 if len(labels) else 0
    columns = ((labels, pixels * (predicted == labels)), (predicted, pixels), (labels, pixels))
    return torch.stack([pixels.new_zeros(length).index_add_(0, *column) for column in columns], dim=1)


def mask_counts(predict: Predict, features: Tensor, labels: Tensor) -> Tensor:
    """Return the :func:`class_counts`, on the CPU, of features (D, h, w) against every pixel of a mask of any size."""
    return stacked_counts([class_counts(*band) for band in compared_bands(predict, features, labels)]).sum(dim=0).cpu()


def compared_bands(predict: Predict, features: Tensor, labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the predictions and the labels of a mask of any size, in bands that are small enough to work on."""
    scale = min(1, math.sqrt(_MOST_PREDICTED / labels.numel()))
    predicted = predict(features, [max(1, round(scale * side)) for side in labels.shape])
    labels = labels.to(predicted.device)
    if predicted.shape == labels.shape:
        yield predicted, labels
        return
    for band in bands_of(labels):
        yield nearest_labels(predicted, labels.shape, band), labels[band]


def class_ious(counts: Tensor) -> Tensor:
    """Return each class's intersection over union, from :func:`class_counts`. It is NaN for an absent class."""
    hits, predicted, labelled = counts.double().unbind(dim=-1)
    return hits / (predicted + labelled - hits)


def mean_iou(counts: Tensor) -> Tensor:
    """Return the mIoU (...) of counts (..., classes, 3), over the classes that the labels hold.

    So it is a mean over the same classes for every model. To predict another class costs the true class its pixels.
    """
    return class_ious(counts).masked_fill(counts[..., 2] == 0, math.nan).nanmean(dim=-1)


def pooled_scores(counts: Tensor) -> dict[str, float]:
    """Return the pixel ``accuracy`` and the ``miou`` of :func:`class_counts`."""
    hits, _, labelled = counts.double().sum(dim=0)
    return {"accuracy": float(hits / labelled), "miou": float(mean_iou(counts))}


def stacked_counts(counts: Sequence[Tensor]) -> Tensor:
    """Return several :func:`class_counts` as (images, classes, 3), with zeros for the classes that some lack."""
    return pad_sequence(list(counts), batch_first=True)


class _Example(NamedTuple):
    features: Tensor
    labels: Tensor
    packed_mask: Tensor
    """Empty if the labels are the mask itself."""

    def on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return the features and the whole mask."""
        mask = unpacked(self.packed_mask.to(device)) if len(self.packed_mask) else self.labels.to(device)
        return self.features.to(device), mask


class LinearProbe(Metric):
    """``accuracy`` and ``miou`` of a linear classifier that is fitted on some images and scored on others."""

    full_state_update = False
    higher_is_better = True
    ids: list[Tensor]
    rows: list[Tensor]
    labels: list[Tensor]
    masks: list[Tensor]
    fitting: list[Tensor]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(sync_on_compute=False, **kwargs)
        for name in ("ids", "rows", "labels", "masks", "fitting"):
            self.add_state(name, [], dist_reduce_fx=None)
        self.classifier: LinearClassifier | None = None
        self.counts: dict[int, Tensor] = {}
        """Each scored image's ``class_counts`` by its id, after ``compute``."""

    def update(self, features: Tensor, labels: Tensor, ids: Tensor, fit: bool, masks: Tensor | None = None) -> None:
        """Add features (N, D, h, w) with labels (N, H, W), to ``fit`` on or else to score on. Ids drop repeats.

        A dclfw datamodule gives only a small copy as labels, and the whole ``masks`` as runs of pixels (N, K, 2).
        """
        if masks is None:
            masks = torch.empty(len(ids), 0, 2)
        columns = features.detach().float().cpu(), labels.cpu(), masks.cpu()
        for id_, row, label, mask in zip(ids.tolist(), *columns, strict=True):
            self.ids.append(torch.tensor(2 * id_ + int(fit)))  # the two sets may use the same ids
            self.rows.append(row.clone())
            self.labels.append(label.clone())
            self.masks.append(mask.clone())
            self.fitting.append(torch.tensor(fit))

    def compute(self) -> dict[str, Tensor]:
        train: list[_Example] = []
        val: dict[int, _Example] = {}
        for key, fit, *example in gather_by_id(self.ids, self.ids, self.fitting, self.rows, self.labels, self.masks):
            if fit:
                train.append(_Example(*example))
            else:
                val[int(key) // 2] = _Example(*example)
        with torch.autocast(self.device.type, enabled=False):
            scores = self._fit_and_score(train, val)
        return {key: torch.tensor(value, dtype=torch.float64) for key, value in scores.items()}

    def _fit_and_score(self, train: list[_Example], val: dict[int, _Example]) -> dict[str, float]:
        undefined = {"accuracy": math.nan, "miou": math.nan}
        self.counts = {}
        if not train or not val or not all(example.features.isfinite().all() for example in [*train, *val.values()]):
            return undefined
        classifier = fit_linear(example.on(self.device) for example in train)
        if classifier is None:
            return undefined
        self.classifier = classifier
        for id_, example in val.items():
            self.counts[id_] = mask_counts(classifier.predict, *example.on(self.device))
        return pooled_scores(stacked_counts(list(self.counts.values())).sum(dim=0))
