"""The linear segmentation probe."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchmetrics import Metric

from dclfw.core.geometry import IGNORE
from dclfw.metrics.pool import gather_by_id

_ITERATIONS = 80
_ADDED_TO_STD = 1e-6
PENALTY = 1e-4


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
        return self.classes[F.interpolate(logits[None], tuple(size), mode="bilinear")[0].argmax(dim=0)]


def label_size_for(size: Sequence[int]) -> tuple[int, int]:
    """Return the size of the masks that images of this (height, width) are scored against: a quarter of each side."""
    return math.ceil(size[0] / 4), math.ceil(size[1] / 4)


def class_shares(labels: Tensor, classes: Tensor, grid: Sequence[int]) -> Tensor:
    """Return (patches, classes): the share of each patch that each class covers in the labels (H, W)."""
    return F.adaptive_avg_pool2d((labels == classes[:, None, None]).float(), (grid[0], grid[1])).flatten(1).T


def fit_linear(examples: Sequence[tuple[Tensor, ...]]) -> LinearClassifier | None:
    """Fit the probe on pairs of features (D, h, w) and labels (H, W). Return None if no pixel is labelled."""
    classes = torch.cat([labels.unique() for _, labels in examples]).unique()
    classes = classes[classes != IGNORE]
    if not len(classes):
        return None
    shares = [class_shares(labels, classes, features.shape[1:]) for features, labels in examples]
    return fit_patches([features.flatten(1) for features, _ in examples], torch.cat(shares), classes)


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
        inputs = torch.cat(list(features), dim=1).double()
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
    counted = labels != IGNORE
    predicted = predicted[counted].long()
    labels = labels[counted].long()
    length = int(max(predicted.max(), labels.max())) + 1 if len(labels) else 0
    columns = (labels[predicted == labels], predicted, labels)
    return torch.stack([column.bincount(minlength=length) for column in columns], dim=1)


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


def segmentation_scores(predicted: Tensor, labels: Tensor) -> dict[str, float]:
    """Return the :func:`pooled_scores` of predicted classes."""
    return pooled_scores(class_counts(predicted, labels))


class LinearProbe(Metric):
    """``accuracy`` and ``miou`` of a linear classifier that is fitted on some images and scored on others."""

    full_state_update = False
    higher_is_better = True
    ids: list[Tensor]
    rows: list[Tensor]
    labels: list[Tensor]
    fitting: list[Tensor]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(sync_on_compute=False, **kwargs)
        for name in ("ids", "rows", "labels", "fitting"):
            self.add_state(name, [], dist_reduce_fx=None)
        self.classifier: LinearClassifier | None = None
        self.counts: dict[int, Tensor] = {}
        """Each scored image's ``class_counts`` by its id, after ``compute``."""

    def update(self, features: Tensor, labels: Tensor, ids: Tensor, fit: bool) -> None:
        """Add features (N, D, h, w) with labels (N, H, W), to ``fit`` on or else to score on. Ids drop repeats."""
        for id_, row, label in zip(ids.tolist(), features.detach().float().cpu(), labels.cpu(), strict=True):
            self.ids.append(torch.tensor(2 * id_ + int(fit)))  # the two sets may use the same ids
            self.rows.append(row.clone())
            self.labels.append(label.clone())
            self.fitting.append(torch.tensor(fit))

    def compute(self) -> dict[str, Tensor]:
        train: list[tuple[Tensor, Tensor]] = []
        val: dict[int, tuple[Tensor, Tensor]] = {}
        for key, fit, features, labels in gather_by_id(self.ids, self.ids, self.fitting, self.rows, self.labels):
            example = features.to(self.device), labels.to(self.device)
            if fit:
                train.append(example)
            else:
                val[int(key) // 2] = example
        with torch.autocast(self.device.type, enabled=False):
            scores = self._fit_and_score(train, val)
        return {key: torch.tensor(value, dtype=torch.float64) for key, value in scores.items()}

    def _fit_and_score(
        self, train: list[tuple[Tensor, Tensor]], val: dict[int, tuple[Tensor, Tensor]]
    ) -> dict[str, float]:
        undefined = {"accuracy": math.nan, "miou": math.nan}
        self.counts = {}
        if not train or not val or not all(features.isfinite().all() for features, _ in [*train, *val.values()]):
            return undefined
        classifier = fit_linear(train)
        if classifier is None:
            return undefined
        self.classifier = classifier
        for id_, (features, labels) in val.items():
            self.counts[id_] = class_counts(classifier.predict(features, labels.shape), labels).cpu()
        return pooled_scores(stacked_counts(list(self.counts.values())).sum(dim=0))
