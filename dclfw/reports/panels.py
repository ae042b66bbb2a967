"""What is shown of a run, in its report and in the W&B workspace alike."""

CURVES: dict[str, dict[str, tuple[str, ...]]] = {
    "The trade-off": {
        "Label error": ("pairs/alpha", "pairs/alpha_estimate"),
        "Eigenvalue": ("pairs/mu_k1",),
        "Bound": ("pairs/bound", "pairs/bound_estimate"),
        "Pairs": ("pairs/per_patch", "pairs/empty_share"),
    },
    "Features": {
        "Loss": ("train/loss", "val/loss", "health/collapsed_loss"),
        "Patch confusion rate": ("features/pcr", "health/collapsed_pcr"),
        "Effective rank": ("features/effective_rank",),
        "What the features vary with": ("health/position_share", "health/image_share"),
    },
    "Probes": {"Linear probe": ("probe/miou", "probe/accuracy"), "Agreement": ("features/agreement",)},
    "Speed": {"Images per second": ("speed/images_per_second",), "Waiting for data": ("speed/data_share",)},
}
"""Sections, their panels, and each panel's keys."""

PICTURES = {
    "pictures/pairs": "B, its spectrum, and one patch with its positives",
    "pictures/pca": "Views, and the three main components of their features",
    "pictures/probe": "Images, their labels, and the probe's predictions",
    "pictures/B": "The strategy matrix B",
}
