"""What is shown of a run, and in which order, in its report and in the W&B workspace alike."""

TRADE_OFF = "The trade-off"
"""The first section."""

CURVES: dict[str, dict[str, tuple[str, ...]]] = {
    TRADE_OFF: {
        "Label error": ("pairs/alpha", "pairs/alpha_estimate"),
        "Eigenvalue": ("pairs/mu_k1",),
        "Bound": ("pairs/bound", "pairs/bound_estimate"),
        "Patch confusion rate": ("features/pcr", "health/collapsed_pcr"),
        "Loss": ("train/loss", "val/loss", "health/collapsed_loss"),
    },
    "The whole graph": {
        "The graph's eigenvalue": ("graph/gamma_k1",),
        "The graph's bound": ("graph/bound", "graph/bound_estimate"),
    },
    "Probes": {
        "Linear probe": ("probe/miou", "probe/accuracy"),
        "Agreement": ("features/agreement",),
        "Held-out masks": ("masks/miou", "masks/accuracy"),
    },
    "Pairs and features": {
        "Pairs": ("pairs/per_patch", "pairs/empty_share"),
        "Effective rank": ("features/effective_rank",),
        "What the features vary with": ("health/position_share", "health/image_share"),
    },
    "Speed": {"Images per second": ("speed/images_per_second",), "Waiting for data": ("speed/data_share",)},
}
"""Sections, their panels, and each panel's keys."""

PICTURES = {
    "pictures/masks": "Masks",
    "pictures/probe": "Predictions",
    "pictures/pca": "Main components",
    "pictures/pairs": "Positive pairs",
    "pictures/B": "Strategy matrix",
}
"""The title of each picture's panel, by the picture's key."""

CAPTIONS = {
    "Linear probe": "How well a linear classifier segments held-out images from the features. Higher is better.",
    "Agreement": "How often a patch's nearest patches share its cluster under the reference. Higher is better.",
    "Held-out masks": "How well a run of `segment` segments images that it was not trained on. Higher is better.",
    "Masks": "From the top: held-out images, their masks, and what the run predicts.",
    "Label error": "The share of the pairs that join two classes. It grows with more pairs.",
    "Eigenvalue": "B's mu_{k+1}. More pairs lower it.",
    "Bound": "2 alpha / (1 - mu_{k+1}). On real images it has not ranked pairs.",
    "The graph's eigenvalue": "gamma_{k+1} of all patches of all images, as far as the frozen features show it.",
    "The graph's bound": "2 alpha / (1 - gamma_{k+1}). On frozen features, a lower one tends to mean better pairs.",
    "Pairs": "A patch's positives, and the share of the images that have none.",
    "Loss": "It means something only while it is below that of constant features.",
    "Patch confusion rate": "The share of the patches whose nearest patch is in their own image.",
    "Effective rank": "How many directions the features use. Near 1 they have collapsed.",
    "What the features vary with": "The share of their variance that a patch's place, or its image, explains.",
    "Images per second": "In training, over all devices.",
    "Waiting for data": "The share of the training time between steps.",
    "Predictions": "From the top: held-out images, their masks, and what a linear classifier predicts.",
    "Main components": "Each image is above the three main components of its features. Like colors are like features.",
    "Positive pairs": "B and its spectrum, and below them a patch and its positives.",
    "Strategy matrix": "Each row of B is a patch of the first view, and each column is one of the second.",
}
"""One line on how to read each panel, by its title."""
