"""The groups of options that several commands share. In ``--help``, each group's docstring stands above its flags."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from dclfw.options.description import ConfigKey, Options, Word, option

ACCEPT_CHANGES = ConfigKey("accept_changes", "", "resume although the images, a plugin or a matrix have changed")
REDO_CHANGED = ConfigKey("accept_changes", "", "redo the runs whose inputs have changed")
COLOR_MAP = ConfigKey("data.color_map", "FILE", "for masks in color: a line per class, such as `road 128 64 128`")
DEVICES = ConfigKey("trainer.devices", "N", "GPUs, or processes on a CPU")
IGNORE_INDEX = ConfigKey("data.ignore_index", "N", "the mask value of unlabelled pixels")


@dataclass(frozen=True, kw_only=True)
class RecipeOptions(Options):
    """Every key of the config is a flag, Lightning's --trainer.* included. `dclfw fit --config NAME --print_config`
    shows them all with their values, and `dclfw plugins NAME` describes a part's arguments.
    """

    takes_config = True
    config_keys: ClassVar[Sequence[ConfigKey]] = (
        ConfigKey("config", "NAME|FILE", "a recipe (see `dclfw configs`) or a YAML file; several merge, left to right"),
        ConfigKey("data.root", "DIR", "the images, for any recipe but `synthetic`"),
        IGNORE_INDEX,
        ConfigKey("data.batch_size", "N", "images per device and step"),
        ConfigKey("model.strategy", "NAME", "the positive pairs, with arguments as --model.strategy.size 5"),
        ConfigKey("plugins", "FILE|MODULE", "your own strategies and other parts; repeat it for several"),
    )


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    """MODEL is a run directory, a checkpoint, an export, another project's file, a timm name, a Hugging Face model,
    or untrained:NAME.
    """

    word = Word("MODEL", is_required=True, meaning="a run directory, a checkpoint, an export or a timm name")
    config_keys: ClassVar[Sequence[ConfigKey]] = (
        ConfigKey("plugins", "FILE|MODULE", "the classes of an encoder of your own; repeat it for several"),
    )

    checkpoint: Literal["auto", "last", "best"] = option(
        "auto|last|best", "which checkpoint of a run; auto is the last, unless it measured worse", default="auto"
    )
    teacher: bool = option("", "take the teacher in place of the student", default=False)
    # From Python this may also be a network, whose class cannot be named without importing torch.
    arch: Any = option("NAME", "the timm name of a file's architecture, if it has none", default=None)  # noqa: RUF009


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(Options):
    """MODEL stays frozen, and runs on one device. The --data flags of `dclfw data` say how the images are read."""

    accelerator: str = option(
        "NAME", "cpu, gpu, cuda, or auto for the GPU if there is one", default="auto", key="trainer.accelerator"
    )
    max_unreadable: float = option(
        "F", "the share of the images that may be unreadable", default=0.05, key="data.max_unreadable"
    )


@dataclass(frozen=True, kw_only=True)
class NewImageOptions(DeviceOptions, ModelOptions):
    """Each new image gets its own result. The same command goes on where it stopped."""

    images: str = option("DIR|FILE", "the new images, of any size")
    out: str = option("DIR", "where the results are written")
