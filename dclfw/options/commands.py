"""The description of each command, and the tasks by which ``dclfw --help`` groups them.

A new command NAME takes a class here, a place in ``COMMANDS_BY_TASK``, and a function NAME in ``commands/NAME.py``,
which ``runs.py`` exports.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, TypeVar

from dclfw.options.description import ConfigKey, Options, Word, option
from dclfw.options.groups import (
    ACCEPT_CHANGES,
    COLOR_MAP,
    DEVICES,
    IGNORE_INDEX,
    REDO_CHANGED,
    DeviceOptions,
    ModelOptions,
    NewImageOptions,
    RecipeOptions,
)
from dclfw.options.studies import STUDIES

Description = TypeVar("Description", bound=type[Options])

COMMANDS: dict[str, type[Options]] = {}
"""Each command's description, by the command's name."""

COMMANDS_BY_TASK = {
    "Train": ("data", "fit", "validate", "dashboard"),
    "Study positive pairs": ("inspect", "compare", "reproduce"),
    "Get masks and features": ("suggest", "predict", "embed"),
    "Measure and export a model": ("score", "evaluate", "export"),
    "See what is installed": ("configs", "plugins", "doctor"),
}
"""The headings of ``dclfw --help``, each with the commands that it lists."""


def command(name: str) -> Callable[[Description], Description]:
    """Return a decorator that makes a class the description of the command ``name``."""

    def register(description: Description) -> Description:
        COMMANDS[name] = description
        return description

    return register


@command("data")
@dataclass(frozen=True, kw_only=True)
class DataOptions(Options):
    """Show which images and masks a run would use. It also says what is left out, and draws a contact sheet.

    Every command that reads images takes the same --data flags. `dclfw plugins FolderData` has all, with defaults.
    """

    usage = "DIR"
    word = Word("DIR")
    takes_config = True
    config_keys = (
        IGNORE_INDEX,
        COLOR_MAP,
        ConfigKey("data.train_images", "DIR", "where no rule fits: a folder or a pattern; likewise for val and test"),
        ConfigKey("data.train_masks", "DIR", "their masks; likewise val_masks and test_masks"),
        ConfigKey("data.channels", "N", "1 for gray, or 4 to keep a band that looks like alpha"),
        ConfigKey("data.value_range", "[A,B]", "the numbers that become 0 and 1, which are otherwise measured"),
        ConfigKey("data.nodata", "N", "the number that marks pixels without data"),
        ConfigKey("data.rgb_bands", "[R,G,B]", "the bands, counted from 1, that an RGB model gets"),
        ConfigKey("config", "NAME|FILE", "the recipe whose data settings apply, in place of `folder`"),
        ConfigKey("run_dir", "DIR", "where the contact sheet is written, in place of runs/data-<time>"),
    )

    images: int = option("N", "how many files of each split to open, or fewer if they are large", default=1000, least=1)


@command("fit")
@dataclass(frozen=True, kw_only=True)
class FitOptions(RecipeOptions):
    """Train a recipe. The same command on the same --run_dir resumes it."""

    usage = "--config NAME|FILE"
    prints_config = True
    config_keys = (
        ConfigKey("run_dir", "DIR", "where the run is written, in place of runs/<recipe>-<time>"),
        ConfigKey("init_from", "MODEL", "start from a run, an export, a timm or Hugging Face model, or a weight file"),
        DEVICES,
        ConfigKey("trainer.max_epochs", "N", "the run's length"),
        ConfigKey("trainer.max_time", "D:H:M:S", "save and stop after this long; the same command goes on"),
        ACCEPT_CHANGES,
        ConfigKey("seed_everything", "N", "the seed of the weights, the order and the augmentation"),
    )


@command("validate")
@dataclass(frozen=True, kw_only=True)
class ValidateOptions(RecipeOptions):
    """Compute every diagnostic for a checkpoint. The config may have other data or another strategy than its run."""

    usage = "--config NAME|FILE --ckpt_path FILE"
    prints_config = True
    config_keys = (
        ConfigKey("ckpt_path", "FILE", "such as runs/a/checkpoints/last.ckpt"),
        ConfigKey("run_dir", "DIR", "where the results are written, in place of runs/<recipe>-validate-<time>"),
    )


@command("inspect")
@dataclass(frozen=True, kw_only=True)
class InspectOptions(RecipeOptions):
    """Judge a strategy without training. It gives the pairs, mu_k1, a figure, and with masks alpha and the bound."""

    usage = "--config NAME|FILE"
    prints_config = True
    config_keys = (
        ConfigKey("ckpt_path", "FILE", "use trained weights, which matters to strategies that read features"),
        ConfigKey("run_dir", "DIR", "where the figure is saved, in place of runs/<recipe>-inspect-<time>"),
    )

    sweep: str | None = option(
        "KEY=VALUES", "compare values of any key: size=1:27:2, threshold=0.5,0.7,1 or data.noise=0.1,0.5", default=None
    )


@command("compare")
@dataclass(frozen=True, kw_only=True)
class CompareOptions(RecipeOptions):
    """Train several strategies, methods or settings, and say which to use. The same command resumes."""

    usage = "--config NAME|FILE [--strategies A B ... | --methods A B ...] [--sweep KEY=A,B,C]"
    config_keys = (
        ConfigKey("pairs.reference", "MODEL", "without masks, rank by agreement with it; try facebook/dinov2-small"),
        REDO_CHANGED,
    )

    strategies: Sequence[Any] = option("A B ...", 'such as Identity "Neighborhood(size=3)"', default=())
    methods: Sequence[str] = option(
        "A B ...", "recipes, such as pixpro densecl; --config and the flags apply on top of each", default=()
    )
    sweep: Sequence[str] = option(
        "KEY=A,B,C", "the values of any key, or FIRST:LAST:STEP; several make a grid of all combinations", default=()
    )
    seeds: int = option("N", "runs of each, with the same seeds and budget for all", default=3, least=1)
    workers: int | None = option(
        "N", "runs at once, spread over the GPUs; by default one, or up to four in closed form", default=None, least=1
    )
    halving: bool = option("", "train all briefly, drop the worse half, and go on until one is left", default=False)
    run_dir: str | None = option(
        "DIR", "where the runs, the tables and report.html go, in place of runs/compare-<time>", default=None
    )


@command("reproduce")
@dataclass(frozen=True, kw_only=True)
class ReproduceOptions(Options):
    """Redo a table or figure of the paper. The same command on the same --run_dir resumes."""

    usage = "STUDY"
    word = Word("STUDY", is_required=True, meaning=", ".join(STUDIES), choices=STUDIES)
    takes_config = True
    config_keys = (REDO_CHANGED,)

    run_dir: str | None = option("DIR", "where the results are written, in place of runs/<study>", default=None)


@command("score")
@dataclass(frozen=True, kw_only=True)
class ScoreOptions(DeviceOptions, ModelOptions):
    """Measure any model on unlabelled images. It gives PCR, effective rank and patch loss, on fixed views."""

    usage = "MODEL --data.root DIR"
    config_keys = (ConfigKey("data.root", "DIR", "its val images, or else all"),)

    images: int = option("N", "the most images", default=256, key="data.monitor_size")
    seed: int = option("N", "fixes the views", default=0, key="data.seed")
    reference: str | None = option(
        "MODEL", "also measure agreement with it; try facebook/dinov2-small", default=None, key="pairs.reference"
    )
    max_patches: int = option("N", "the most patches in PCR's pool", default=16384, key="features.max_patches")
    size: int | None = option("N", "the side of the views, in place of the model's own size or 224", default=None)
    stride: int | None = option("N", "which of the backbone's maps to measure, in place of the last", default=None)


@command("evaluate")
@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(ModelOptions):
    """Measure a backbone by segmentation or detection. --print_config shows every setting, and each is a flag."""

    usage = "MODEL|COMPARISON --data.root DIR [--task linear|knn|cluster|finetune|detection]"
    takes_config = True
    prints_config = True
    config_keys = (
        ConfigKey("task", "linear", "segmentation by a linear classifier on frozen features"),
        ConfigKey("task", "knn", "segmentation by the nearest training patches, with no training"),
        ConfigKey("task", "cluster", "segmentation by k-means without labels, matched to the classes afterwards"),
        ConfigKey("task", "finetune", "segmentation by a U-Net, in which the backbone is fine-tuned"),
        ConfigKey("task", "detection", "fine-tune a Faster or Mask R-CNN; the same command and --run_dir resume it"),
        ConfigKey(
            "config",
            "NAME|FILE",
            "knn/hummingbird; or detection/voc_c4 or detection/coco_fpn, then --config cpu to shrink it",
        ),
        ConfigKey("data.root", "DIR", "images with masks, Pascal VOC or COCO"),
        IGNORE_INDEX,
        COLOR_MAP,
        ConfigKey("data.batch_size", "N", "images per device"),
        ConfigKey("data.num_workers", "N", "loader processes per device"),
        ConfigKey("labels", "N", "fit on N labelled images, and give the mean and spread of --draws random draws"),
        ConfigKey("split", "val|test", "what to score on; by default test if it is labelled, or else val"),
        DEVICES,
        ConfigKey("trainer.max_steps", "N", "the length of a detector's fine-tuning"),
    )

    run_dir: str | None = option(
        "DIR", "where the results and the picture go, in place of runs/evaluate-<task>-<time>", default=None
    )
    workers: int = option("N", "for a comparison, how many runs are scored at once", default=1, least=1)


@command("suggest")
@dataclass(frozen=True, kw_only=True)
class SuggestOptions(DeviceOptions):
    """Name the images to label first, or next if some have masks. They cover the set's clusters of patches."""

    usage = "DIR [--count N]"
    word = Word("DIR")
    config_keys = (IGNORE_INDEX, COLOR_MAP)

    count: int = option("N", "how many images to name", default=12, least=1)
    model: Any = option("MODEL", "whose features are clustered", default="facebook/dinov2-small")  # noqa: RUF009
    run: str | None = option("RUN", "a run of `segment`; the patches that it is unsure of count more", default=None)
    images: int = option("N", "the most images to choose from, evenly spaced", default=1000, least=1)
    seed: int = option("N", "of the clusters", default=0, least=0)
    run_dir: str | None = option("DIR", "where the contact sheet goes, in place of runs/suggest-<time>", default=None)


@command("predict")
@dataclass(frozen=True, kw_only=True)
class PredictOptions(NewImageOptions):
    """Write masks for new images, from a few labelled ones or none. --out gets masks/, overlays/ and the head.

    With labels it also gets confidence/ and uncertain.csv, and its masks are scored where true ones exist. The scale of
    each new image is chosen for it, unless you give --scale. A run of `segment` needs neither labels nor clusters.
    """

    usage = "MODEL [--data.root LABELLED | --clusters K] --images DIR --out DIR"
    config_keys = (
        ConfigKey("data.root", "DIR", "images with masks, or any for --clusters; of splits, only train is fitted on"),
        IGNORE_INDEX,
    )

    clusters: int | None = option(
        "K", "use no labels: find K clusters in the new images, or in those of --data.root", default=None, least=2
    )
    labels: int | None = option("N", "fit on only N of the labelled images, drawn at random", default=None)
    head: str | None = option("FILE", "a head that an earlier call has saved, in place of --data.root", default=None)
    scale: float | None = option(
        "F", "enlarge or shrink all new images by this, in place of the scale that is found", default=None
    )
    new_range: tuple[float, float] | Sequence[tuple[float, float]] | None = option(
        "[A,B]", "for new images in another range: their numbers for the ends of the labelled one", default=None
    )


@command("embed")
@dataclass(frozen=True, kw_only=True)
class EmbedOptions(NewImageOptions):
    """Write the features of images as NumPy files. --out gets dense/, pooled.npy, index.csv and pictures in pca/."""

    usage = "MODEL --images DIR --out DIR"
    config_keys = (
        ConfigKey("data.value_range", "[A,B]", "for scientific images, as are channels, nodata and rgb_bands"),
    )

    stride: int = option("N", "use the backbone's map whose stride is nearest to this", default=16, least=1)
    scale: float = option("F", "enlarge or shrink the images first", default=1.0)


@command("export")
@dataclass(frozen=True, kw_only=True)
class ExportOptions(ModelOptions):
    """Write a backbone for another library. It is checked to compute the same there."""

    usage = "MODEL --format FORMAT --out DIR"

    format: str = option("FORMAT", "timm, transformers, torchvision, detectron2 or onnx")
    out: str = option("DIR", "where it is written; no file there is ever overwritten")


@command("dashboard")
@dataclass(frozen=True, kw_only=True)
class DashboardOptions(Options):
    """Create a W&B workspace for the runs. With --json, its sections and keys are printed and nothing is created."""

    json_arguments = MappingProxyType({"create": False})

    entity: str | None = option("NAME", "the user or team, in place of your own", default=None)
    project: str = option("NAME", "the project", default="dclfw")


@command("doctor")
@dataclass(frozen=True, kw_only=True)
class DoctorOptions(Options):
    """Describe this machine for a bug report. It also trains on each device, and compares the losses with the CPU's."""

    train: bool = option("true|false", "with false, only describe the machine", default=True)


@command("plugins")
@dataclass(frozen=True, kw_only=True)
class PluginsOptions(Options):
    """List the strategies and other parts, or describe one. These are the parts that a config can name."""

    usage = "[NAME]"
    word = Word("NAME")
    config_keys = (ConfigKey("plugins", "FILE|MODULE", "load this too; repeat it for several"),)


@command("configs")
@dataclass(frozen=True, kw_only=True)
class ConfigsOptions(Options):
    """List the recipes, or print one. --config takes them by name."""

    usage = "[NAME]"
    word = Word("NAME")
