"""Every setting of ``dclfw evaluate``, by its section in a config."""

from dataclasses import dataclass, field
from typing import Literal

from dclfw.base.errors import UserError, check_range
from dclfw.data.layouts.image_set import Folder

PYRAMID_LEVELS = 5  # of a detector's FPN, from stride 4 to 64


@dataclass
class Data(Folder):
    """The labelled images, and how they are loaded."""

    batch_size: int | None = None
    """Images per device: by default 8 for segmentation and 2 for detection."""
    num_workers: int = 0
    probe_size: tuple[int, int] = (192, 256)
    seed: int = 0
    """Fixes the hold-out of data that has no validation split."""
    max_unreadable: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("data.max_unreadable", self.max_unreadable, 0, 1)
        if self.batch_size is not None:
            check_range("data.batch_size", self.batch_size, 1)
        check_range("data.num_workers", self.num_workers)
        check_range("data.probe_size", min(self.probe_size), 1)
        check_range("data.seed", self.seed)


@dataclass
class Linear:
    """The linear probe."""

    max_patches: int = 262_144

    def __post_init__(self) -> None:
        check_range("linear.max_patches", self.max_patches, 2)


@dataclass
class Knn:
    """The nearest-neighbor segmentation."""

    memory_size: int = 102_400
    passes: int = 2
    neighbors: int = 30
    temperature: float = 0.02
    protocol: Literal["hummingbird"] | None = None
    """Whether to follow open-hummingbird-eval in all that it does otherwise."""

    def __post_init__(self) -> None:
        check_range("knn.passes", self.passes, 1)
        check_range("knn.memory_size", self.memory_size, self.passes)
        check_range("knn.neighbors", self.neighbors, 1)
        check_range("knn.temperature", self.temperature, open_low=True)


@dataclass
class Finetune:
    """The U-Net."""

    steps: int = 300

    def __post_init__(self) -> None:
        check_range("finetune.steps", self.steps, 1)


@dataclass
class Detection:
    """The detector and its fine-tuning. The defaults suit any encoder."""

    neck: Literal["fpn", "c4"] = "fpn"
    masks: bool | None = None
    width: int = 64
    head_convs: int = 1
    head_width: int = 256
    batch_norm: bool = False
    precise_bn_steps: int = 200
    train_sizes: list[int] = field(default_factory=lambda: [256, 288, 320])
    test_size: int = 320
    max_size: int = 544
    anchor_sizes: list[int] = field(default_factory=lambda: [16, 32, 64, 128, 256])
    train_proposals: tuple[int, int] = (500, 500)
    test_proposals: tuple[int, int] = (300, 150)
    regions: int = 64
    optimizer: Literal["sgd", "adamw"] = "adamw"
    lr: float = 3e-4
    weight_decay: float = 0.05
    images_per_step: int | None = None
    warmup_steps: int = 100
    decay_at: list[float] = field(default_factory=lambda: [0.75, 0.92])
    checkpoint_every: int = 500

    def __post_init__(self) -> None:
        for name in ("width", "head_width", "test_size", "max_size", "regions", "checkpoint_every"):
            check_range(f"detection.{name}", getattr(self, name), 1)
        for name in ("head_convs", "precise_bn_steps", "lr", "weight_decay", "warmup_steps"):
            check_range(f"detection.{name}", getattr(self, name))
        for name in ("train_sizes", "anchor_sizes", "train_proposals", "test_proposals"):
            check_range(f"Each of detection.{name}", min(getattr(self, name), default=0), 1)
        for share in self.decay_at:
            check_range("Each of detection.decay_at, a share of the run,", share, 0, 1)
        if self.images_per_step is not None:
            check_range("detection.images_per_step", self.images_per_step, 1)
        if self.neck == "fpn" and len(self.anchor_sizes) != PYRAMID_LEVELS:
            raise UserError(
                f"detection.anchor_sizes needs a size for each of {PYRAMID_LEVELS} levels, not {self.anchor_sizes}."
            )
        if self.neck == "c4" and self.masks:
            raise UserError("The C4 detector predicts no masks. Set --detection.neck fpn, or --detection.masks false.")


@dataclass
class Hardware:
    """The ``trainer`` section. All but ``max_steps`` go to Lightning Fabric."""

    accelerator: str = "auto"
    devices: int | list[int] | str = "auto"
    num_nodes: int = 1
    strategy: Literal["auto", "ddp"] = "auto"
    precision: Literal["32-true", "bf16-mixed", "16-mixed"] = "32-true"
    max_steps: int = 1000
    """The length of a detector's fine-tuning."""

    def __post_init__(self) -> None:
        check_range("trainer.max_steps", self.max_steps, 1)
        check_range("trainer.num_nodes", self.num_nodes, 1)


@dataclass
class Settings:
    """All settings of one evaluation."""

    task: Literal["linear", "knn", "cluster", "finetune", "detection"] = "linear"
    split: Literal["val", "test"] | None = None
    seed_everything: int = 0
    data: Data = field(default_factory=Data)
    linear: Linear = field(default_factory=Linear)
    knn: Knn = field(default_factory=Knn)
    finetune: Finetune = field(default_factory=Finetune)
    detection: Detection = field(default_factory=Detection)
    trainer: Hardware = field(default_factory=Hardware)
    labels: int | None = None
    """Fit on only this many labelled images, drawn at random."""
    draws: int = 5
    """How often the labelled images are drawn, or k-means is started."""

    def __post_init__(self) -> None:
        check_range("seed_everything", self.seed_everything, 0, 2**32 - 1)
        if self.labels is not None:
            check_range("--labels", self.labels, 1)
        check_range("--draws", self.draws, 1, 100)
        if self.labels is not None and self.task == "cluster":
            raise UserError("The task cluster is fitted without labels. Leave out --labels.")
        if self.labels is not None and self.task == "detection":
            raise UserError("--labels is for the tasks linear, knn and finetune. For detection, give a smaller set.")
        if self.task == "finetune" and self.trainer.precision == "16-mixed":
            raise UserError("The task finetune scales no gradients. Give --trainer.precision bf16-mixed or 32-true.")
