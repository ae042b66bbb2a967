"""A Hugging Face vision model as an encoder. No code from the hub is ever run."""

import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from safetensors import SafetensorError
from timm.layers import to_2tuple
from torch import Tensor, nn

from dclfw.base.errors import UserError, optional
from dclfw.encoders.fpn import FPN
from dclfw.encoders.module import ModuleEncoder, Place, flat
from dclfw.encoders.processor import Pixels, read_pixels
from dclfw.encoders.stages import give_whole_stages

# The settings by which a config can make transformers fetch or import something.
_NOT_ARCHITECTURE = re.compile(
    r"^_|implementation|auto_map|quantization|custom_pipelines|id2label|label2id|dtype|version"
)

_TRIAL_PATCHES = 8  # along a side: quick to run, and too many for class and register tokens to pass for another row


class TransformersEncoder(ModuleEncoder):
    """A vision model of ``transformers``, such as DINOv2, a ViT, a ConvNeXt or CLIP's image tower.

    Args:
        name: A model on the hub, or a folder that holds one.
        pretrained: Whether to start from the model's weights.
        stride: Use only the maps up to this stride.
        mean: The channel means that inputs from 0 to 1 are standardized by. By default, the model's own.
        std: The channel deviations that inputs are standardized by. By default, the model's own.
        config: The architecture, as in the model's ``config.json``. With it, ``name`` is read only for its weights.
        pyramid: A feature pyramid on top of the maps.
    """

    _remedy = "Name another model."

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
        pixels = Pixels()
        if config is None or pretrained:
            with _reading(name) as transformers:
                config = config or _read_config(transformers, name)
                pixels = read_pixels(transformers, name, is_needed=pretrained and None in (mean, std))
        mean = pixels.mean if mean is None else mean
        std = pixels.std if std is None else std
        self.config = config
        network, lacked_pooler = _create(name, config, pretrained)
        if pretrained and pixels.is_bgr:
            _take_rgb(network)
        give_whole_stages(network)
        self._pending = [network]  # in a list, because a module cannot have a child before its __init__ has run
        super().__init__(network, stride, mean, std, channels=config.get("num_channels"), pyramid=pyramid)
        self.name = name
        self.architecture = config["model_type"]
        self.pretrained = pretrained
        self.values = pixels.values
        self.lacked_pooler = lacked_pooler
        """Whether the model's files had no pooler, so that transformers has made a random one."""

    def create_model(self, pretrained: bool) -> nn.Module:
        return self._pending.pop()

    def spec_arguments(self) -> dict[str, Any]:
        return {**self.arguments(), "config": self.config}

    def native_size(self) -> tuple[int, int] | None:
        size = self.config.get("image_size")
        return to_2tuple(size) if size else super().native_size()

    def take_channels(self, channels: int) -> None:
        convolutions = [layer for layer in self.model.modules() if isinstance(layer, nn.Conv2d)]
        can_widen = self.in_channels == 3 and bool(convolutions)
        if channels in (1, self.in_channels) or not can_widen:
            super().take_channels(channels)
            return
        self._widen(convolutions[:1], channels)
        for part in (self.model.config, *self.model.modules()):
            if getattr(part, "num_channels", None) == 3:  # the embeddings check their inputs against it
                part.num_channels = channels
        self.config = {**self.config, "num_channels": channels}

    def _is_plain_vit(self) -> bool:
        """Tell whether the model has one grid of patches from its first block to its last."""
        has_blocks_alone = "num_hidden_layers" in self.config and "depths" not in self.config
        return has_blocks_alone and isinstance(self.config.get("patch_size"), int)

    def _trial_sizes(self) -> Sequence[int]:
        usual = super()._trial_sizes()
        own = self.config.get("image_size")  # which may be the only one that it takes
        sides = [usual[0], to_2tuple(own)[0], *usual[1:]] if own else list(usual)
        if self._is_plain_vit() and _TRIAL_PATCHES * self.config["patch_size"] < usual[0]:
            sides.insert(0, _TRIAL_PATCHES * self.config["patch_size"])
        return sides

    def _check_rebuildable(self) -> bool:
        return True  # from its config

    def _tensors(self, model: nn.Module, images: Tensor) -> dict[Place, Tensor]:
        accepted = inspect.signature(model.forward).parameters
        options: dict[str, Any] = {"output_hidden_states": not self._is_plain_vit()}
        if "interpolate_pos_encoding" in accepted:
            options["interpolate_pos_encoding"] = True
        if "noise" in accepted and self._is_plain_vit():  # an MAE would shuffle its tokens
            patches = (images.shape[2] // self.config["patch_size"]) * (images.shape[3] // self.config["patch_size"])
            options["noise"] = torch.arange(patches, device=images.device).expand(images.shape[0], -1).float()
        output = model(pixel_values=images, **options)
        stages = output.get("reshaped_hidden_states") or output.get("hidden_states") or ()
        return flat([stages, output["last_hidden_state"]])


def _read_config(transformers: Any, name: str) -> dict[str, Any]:
    """Return a model's architecture, or that of its image tower."""
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    return _architecture_in(getattr(config, "vision_config", config).to_dict())


@torch.no_grad()
def _take_rgb(network: nn.Module) -> None:
    """Make a network that was trained on BGR give the same features of RGB."""
    first = next(layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
    first.weight.copy_(first.weight.flip(1))


def _architecture_in(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not _NOT_ARCHITECTURE.search(key)}


def _create(name: str, settings: dict[str, Any], pretrained: bool) -> tuple[nn.Module, bool]:
    """Build the model that ``settings`` describe, with the weights of ``name`` if it is to be pretrained.

    Also tell whether those weights lack the model's pooler.
    """
    with _reading(name) as transformers:
        architecture = _architecture_in(settings)
        kind = transformers.CONFIG_MAPPING[architecture.pop("model_type")]
        # A model that wraps another can ask for that one's download.
        if kind.sub_configs or kind.model_type.startswith("timm"):
            raise UserError(f"{name} is a {kind.model_type}, and not a plain backbone. Name the backbone in it.")
        if "mask_ratio" in architecture:  # an MAE would drop most of its tokens
            architecture["mask_ratio"] = 0.0
        config = kind(**architecture)
        if transformers.MODEL_MAPPING[kind].main_input_name != "pixel_values":
            raise UserError(f"{name} is a {kind.model_type}, which does not take images. Name a vision model.")
        if not pretrained:
            return transformers.AutoModel.from_config(config, trust_remote_code=False), False
        options = {"config": config, "dtype": torch.float32, "trust_remote_code": False, "output_loading_info": True}
        model, report = transformers.AutoModel.from_pretrained(name, **options)
    missing = sorted(key for key in report["missing_keys"] if not re.search("pooler|mask_token", key))
    if missing:
        raise UserError(f"{name} lacks {len(missing)} of its model's tensors, such as {missing[0]}. Use another model.")
    return model, any("pooler" in key for key in report["missing_keys"])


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
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
        reason = "it needs code from the hub, which is never run" if "custom code" in str(error) else error
        raise UserError(
            f"Cannot load '{name}' as a Hugging Face model, and it is no run or export: {reason}"
        ) from error
    finally:
        logs.set_verbosity(verbosity)
