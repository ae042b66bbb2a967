"""A Hugging Face vision model as an encoder. No code from the hub is ever run."""

import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from dclfw.base.errors import UserError, optional
from dclfw.encoders.fpn import FPN
from dclfw.encoders.module import ModuleEncoder, Place, flat

# The settings by which a config can make transformers fetch or import something.
_NOT_ARCHITECTURE = re.compile(
    r"^_|implementation|auto_map|quantization|custom_pipelines|id2label|label2id|dtype|version"
)


class TransformersEncoder(ModuleEncoder):
    """A vision model of ``transformers``, such as DINOv2, a ViT, a ConvNeXt or CLIP's image tower.

    Args:
        name: A model on the hub, or a folder that holds one.
        pretrained: Whether to start from its weights.
        stride: Use only the maps up to this stride.
        mean: The channel means that inputs from 0 to 1 are standardized by. By default, the model's own.
        std: The channel deviations, likewise.
        config: The architecture, as in the model's ``config.json``. With it, ``name`` is read only for its weights.
        pyramid: A feature pyramid on top of the maps.
    """

    def __init__(
        self,
        name: str = "facebook/dinov2-small",
        pretrained: bool = False,
        stride: int | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        config: dict[str, Any] | None = None,
        pyramid: FPN | None = None,
    ) -> None:
        if config is None:
            config, statistics = read_settings(name)
            mean, std = statistics[0] if mean is None else mean, statistics[1] if std is None else std
        self.config, self._network = config, [_create(name, config, pretrained)]
        channels = config.get("num_channels")
        super().__init__(self._network[0], stride, mean, std, channels=channels, pyramid=pyramid)
        self.name, self.architecture, self.pretrained = name, config["model_type"], pretrained

    def create_model(self, pretrained: bool) -> nn.Module:
        return self._network.pop()

    def spec_arguments(self) -> dict[str, Any]:
        return {**self.arguments(), "config": self.config}

    def take_channels(self, channels: int) -> None:
        convolutions = [layer for layer in self.model.modules() if isinstance(layer, nn.Conv2d)]
        if channels in (1, self.in_channels) or self.in_channels != 3 or not convolutions:
            return super().take_channels(channels)
        self._widen(convolutions[:1], channels)
        for part in (self.model.config, *self.model.modules()):
            if getattr(part, "num_channels", None) == 3:
                part.num_channels = channels
        self.config = {**self.config, "num_channels": channels}

    def _check_rebuildable(self) -> bool:
        return True  # from its config

    def _tensors(self, model: nn.Module, images: Tensor) -> dict[Place, Tensor]:
        accepted = inspect.signature(model.forward).parameters
        options: dict[str, Any] = {"output_hidden_states": "depths" in self.config or "patch_size" not in self.config}
        if "interpolate_pos_encoding" in accepted:
            options["interpolate_pos_encoding"] = True
        if "noise" in accepted:  # an MAE would shuffle its tokens
            patches = (images.shape[2] // self.config["patch_size"]) * (images.shape[3] // self.config["patch_size"])
            options["noise"] = torch.arange(patches, device=images.device).expand(len(images), -1).float()
        output = model(pixel_values=images, **options)
        stages = output.get("reshaped_hidden_states") or output.get("hidden_states") or ()
        return flat([stages, output["last_hidden_state"]])


def read_settings(name: str) -> tuple[dict[str, Any], tuple[Sequence[float], Sequence[float]]]:
    """Read a model's architecture, and the mean and std of its inputs. Without a processor, ImageNet's are taken."""
    with _reading(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        settings = getattr(config, "vision_config", config).to_dict()
        has_processor = transformers.utils.cached_file(
            name, "preprocessor_config.json", _raise_exceptions_for_missing_entries=False
        )
        processor = transformers.ImageProcessingMixin.get_image_processor_dict(name)[0] if has_processor else {}
    statistics = processor.get("image_mean", IMAGENET_DEFAULT_MEAN), processor.get("image_std", IMAGENET_DEFAULT_STD)
    plain = {key: value for key, value in settings.items() if not _NOT_ARCHITECTURE.search(key)}
    return plain, statistics if processor.get("do_normalize", True) else ([0.0], [1.0])


def _create(name: str, settings: dict[str, Any], pretrained: bool) -> nn.Module:
    with _reading(name) as transformers:
        own = {key: value for key, value in settings.items() if not _NOT_ARCHITECTURE.search(key)}
        kind = transformers.CONFIG_MAPPING[own.pop("model_type")]
        # A model that wraps another can ask for that one's download.
        if kind.sub_configs or kind.model_type.startswith("timm"):
            raise UserError(f"{name} is a {kind.model_type}, and not a plain backbone. Name the backbone in it.")
        config = kind(**{**own, **({"mask_ratio": 0.0} if "mask_ratio" in own else {})})
        if transformers.MODEL_MAPPING[kind].main_input_name != "pixel_values":
            raise UserError(f"{name} is a {kind.model_type}, which does not take images. Name a vision model.")
        if not pretrained:
            return transformers.AutoModel.from_config(config, trust_remote_code=False)
        options = {"config": config, "dtype": torch.float32, "trust_remote_code": False, "output_loading_info": True}
        model, report = transformers.AutoModel.from_pretrained(name, **options)
    if missing := sorted(key for key in report["missing_keys"] if not re.search("pooler|mask_token", key)):
        raise UserError(f"{name} lacks {len(missing)} of its model's tensors, such as {missing[0]}. Use another model.")
    return model


@contextmanager
def _reading(name: str) -> Iterator[Any]:
    """Give the library, keep it quiet, and turn its complaints about the model into a ``UserError``."""
    transformers = optional("transformers", "transformers", f"The Hugging Face model {name}")
    logs = transformers.utils.logging
    verbosity = logs.get_verbosity()
    logs.set_verbosity_error()
    try:
        yield transformers
    except UserError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        reason = "it needs code from the hub, which is never run" if "custom code" in str(error) else error
        raise UserError(
            f"Cannot load '{name}' as a Hugging Face model, and it is no run or export: {reason}"
        ) from error
    finally:
        logs.set_verbosity(verbosity)
