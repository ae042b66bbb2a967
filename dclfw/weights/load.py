"""MODEL: a run directory, a checkpoint, an export, a timm or Hugging Face model, or another project's file."""

import copy
import hashlib
import os
import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

import timm
import torch
from torch import nn

from dclfw.base.errors import UserError, check_choice, did_you_mean
from dclfw.base.files import read_text
from dclfw.encoders.base import Encoder
from dclfw.encoders.module import ModuleEncoder, as_encoder
from dclfw.encoders.transformers import TransformersEncoder
from dclfw.weights.architecture import infer_spec
from dclfw.weights.checkpoints import checkpoint_of, read_run
from dclfw.weights.exports import find_export, read_export, values_of
from dclfw.weights.foreign import read_foreign
from dclfw.weights.renaming import fitted_to, trained_size, with_channels_of, with_resnet_names
from dclfw.weights.spec import build_encoder, encoder_spec, trusted_encoder
from dclfw.weights.stored import State, Stored, fill, own_parts, prefixed, under
from dclfw.weights.torch_file import read_torch_file

Checkpoint = Literal["last", "best"]
Model = str | os.PathLike[str] | nn.Module
UNTRAINED = "untrained:"
_TIMM_SOURCES = ("hf-hub:", "hf_hub:", "local-dir:")


class Loaded(NamedTuple):
    encoder: Encoder
    """On the CPU, in eval mode."""
    description: str
    """What was loaded, for the user."""
    trained: bool
    """If False, its BatchNorm layers have no statistics yet."""
    stored: Stored
    """All that was read, for those who need more than the encoder."""


def load_encoder(
    model: Model, *, arch: str | nn.Module | None = None, checkpoint: Checkpoint = "last", teacher: bool = False
) -> Loaded:
    """Load the encoder in ``model``. Nothing that a file names is run, imported, opened or downloaded.

    Args:
        model: A run directory, a checkpoint, an export, another project's file, a timm or Hugging Face
            model, "untrained:" and a timm name, or a live network, which is copied.
        arch: The timm name of a file's architecture, or a network of it to copy, where the file does not tell it.
        checkpoint: Which checkpoint of a run directory.
        teacher: Whether to take the teacher in place of the student.
    """
    if isinstance(model, nn.Module):
        return _from_network(model)
    model, arch = _as_name(model), copy.deepcopy(arch)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # an untrained model is the same one every time
        stored = _read_path(model, checkpoint, teacher)
        if stored is None:
            if arch is not None:
                raise UserError(f"{model} names its architecture itself. Leave out --arch.")
            return _from_library(model)
        backbone = with_resnet_names(under("model.", stored.state))
        spec = stored.encoder or (infer_spec(backbone, stored.origin) if arch is None else _spec_for(backbone))
        encoder = build_encoder(spec, stored.origin, arch)
    remedy = "If it is another architecture, give its timm name with --arch."
    state = {key: value for key, value in stored.state.items() if not key.startswith("model.")}
    state |= prefixed("model.", fitted_to(encoder.model, under("model.", stored.state)))
    fill(encoder, state, f"Cannot load {stored.origin} as {encoder.name}", remedy)
    encoder.pretrained, encoder.values = True, stored.values
    inferred = "" if stored.encoder or arch is not None else " (inferred)"
    name = (
        encoder.name + inferred
        if type(encoder) in (Encoder, ModuleEncoder, TransformersEncoder)
        else type(encoder).__name__
    )
    return Loaded(encoder.eval(), f"{name} up to stride {max(encoder.strides)}, from {stored.origin}", True, stored)


def load_into(encoder: Encoder, model: Model) -> str:
    """Give ``encoder`` the backbone in ``model``, and say what was loaded. The architectures must be the same.

    The weights bring their mean and std along, unless the encoder was given its own. A pyramid or another part
    on top of the backbone is loaded too if ``model`` has one that fits.
    """
    stored = _stored(model)
    complaint = f"Cannot start the config's {encoder.name} from {stored.origin}"
    backbone = fitted_to(encoder.model, under("model.", stored.state))
    backbone = with_channels_of(encoder.model, backbone, encoder.in_channels)
    if stored.values and stored.values.range:
        encoder.values = stored.values
    fill(encoder.model, backbone, complaint, "Set --model.encoder.name to its architecture.")
    for name in ("mean", "std"):
        own, found = encoder.get_buffer(name), stored.state.get(name)
        if encoder.arguments().get(name) is None and found is not None and found.shape == own.shape:
            own.copy_(found)
    own_state, fresh = encoder.state_dict(), []
    for part in own_parts(own_state):
        keys = [key for key in own_state if key.partition(".")[0] == part]
        if all(key in stored.state and stored.state[key].shape == own_state[key].shape for key in keys):
            encoder.load_state_dict({key: stored.state[key] for key in keys}, strict=False)
        else:
            fresh.append(part)
    return f"{encoder.name} from {stored.origin}" + (f", with an untrained {' and '.join(fresh)}" if fresh else "")


def own_encoder_of(model: str, any_library: bool) -> dict[str, Any] | None:
    """Describe the encoder that ``model`` needs as plain values, if it is a Hugging Face model or ``any_library``."""
    stored, name = _read_path(model, "last", teacher=False), model.removeprefix(UNTRAINED)
    if stored is None:
        name, is_timms = _library_name(name)
        spec = encoder_spec(name) if is_timms else _hub_spec(name)
    else:
        backbone = with_resnet_names(under("model.", stored.state))
        spec = trusted_encoder(stored.encoder or infer_spec(backbone, model), stored.origin)
        spec["init_args"].pop("pyramid", None)
        if "class_path" in repr(spec["init_args"]):  # a config's parser would import and build it
            return None
    return spec if spec["class_path"] in ("dclfw.TransformersEncoder", *["dclfw.Encoder"] * any_library) else None


def fingerprint_of(encoder: Encoder, with_buffers: bool = True) -> str:
    """Return a digest that changes with the encoder's weights and its inputs' standardization."""
    digest = hashlib.sha256()
    for tensor in (
        encoder.mean,
        encoder.std,
        *encoder.model.parameters(),
        *(encoder.model.buffers() if with_buffers else ()),
    ):
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def _stored(model: Model) -> Stored:
    with torch.random.fork_rng(devices=[]):
        if isinstance(model, nn.Module):
            return _from_network(model).stored
        return _read_path(_as_name(model), "last", teacher=False) or _from_library(_as_name(model)).stored


def _spec_for(backbone: State) -> dict[str, Any]:
    """Describe a named architecture as the weights need it: a ViT keeps the size that it was trained at."""
    size = trained_size(backbone)
    return encoder_spec("", **({"options": {"img_size": size}} if size else {}))


def _as_name(model: object) -> str:
    if not isinstance(model, str | os.PathLike):
        raise UserError(f"MODEL must be a path, a model's name or a torch.nn.Module, not a {type(model).__name__}.")
    return os.fspath(model)


def _from_network(network: nn.Module) -> Loaded:
    encoder = as_encoder(copy.deepcopy(network).cpu()).eval()
    origin = f"a live {type(network).__name__}"
    description = f"{encoder.name} up to stride {max(encoder.strides)}, from {origin}"
    return Loaded(encoder, description, True, Stored(encoder.state_dict(), origin, values=encoder.values))


def _read_path(model: str, checkpoint: Checkpoint, teacher: bool) -> Stored | None:
    """What is at the path ``model``, or None if that is for timm or transformers to read."""
    check_choice("--checkpoint", checkpoint, ("last", "best"))
    if not model:
        raise UserError("MODEL is empty. Give a run directory, a checkpoint, an export or a timm name.")
    path = Path(model).expanduser()
    # A run that was also exported into its own directory is still a run.
    export = None if (path / "checkpoints").is_dir() else find_export(path)
    is_library_folder = (path / "config.json").is_file() and not (path / "checkpoints").is_dir()
    if is_library_folder and (export is None or '"model_type"' in read_text(path / "config.json")):
        if teacher or checkpoint != "last":
            raise UserError(f"{model} holds one network. Leave out --teacher and --checkpoint.")
        return None
    if path.is_dir() and export is None:
        path = checkpoint_of(path, checkpoint)
    elif checkpoint != "last":
        raise UserError(f"--checkpoint chooses within a run directory, and {model} is not one. Leave it out.")
    if export is not None:
        if teacher:
            raise UserError(f"{model} is an export, which holds one network. Leave out --teacher.")
        return read_export(*export)
    if not path.exists():
        _check_name(model, teacher)
        return None
    content = read_torch_file(path)
    return (read_run if isinstance(content.get("dclfw"), dict) else read_foreign)(content, path, teacher)


def _check_name(model: str, teacher: bool) -> None:
    if not (model.startswith((UNTRAINED, *_TIMM_SOURCES)) or timm.is_model(model) or _is_on_the_hub(model)):
        hint = did_you_mean(model, [*timm.list_models(), *timm.list_pretrained()])
        remedy = (
            hint if hint.startswith("Did") else "Give a run, a checkpoint, an export, or a timm or Hugging Face name."
        )
        raise UserError(f"'{model}' is not a file, a directory or a timm model. {remedy}")
    if teacher:
        raise UserError(f"{model} has no teacher. Leave out --teacher.")


def _is_on_the_hub(model: str) -> bool:
    """Tell whether ``model`` looks like OWNER/NAME, and not like a mistyped path."""
    is_path = model.startswith("runs/") or model.endswith((".ckpt", ".pth", ".pt", ".safetensors"))
    return bool(re.fullmatch(r"\w[\w-]*/\w[\w.-]*", model)) and not is_path and not Path(model).parent.exists()


def _library_name(model: str) -> tuple[str, bool]:
    """Return a name or a folder as its library takes it, and whether that library is timm."""
    if (settings := Path(model).expanduser() / "config.json").is_file():
        is_timms = '"model_type"' not in read_text(settings)
        return "local-dir:" * is_timms + str(settings.parent), is_timms
    if model.startswith("timm/"):
        return f"hf-hub:{model}", True
    return model, not _is_on_the_hub(model)


def _hub_spec(name: str) -> dict[str, Any]:
    return {"class_path": "dclfw.TransformersEncoder", "init_args": {"name": name}}


def _from_library(model: str) -> Loaded:
    """Load a name or a folder that timm or transformers reads."""
    trained, (name, is_timms) = not model.startswith(UNTRAINED), _library_name(model.removeprefix(UNTRAINED))
    encoder: Encoder
    if is_timms:
        encoder, spec = Encoder(name, pretrained=trained), None
        tag = encoder.model.pretrained_cfg.get("tag")
        origin = f"timm's pretrained weights{f' ({tag})' if tag else ''}"
    else:
        encoder, origin = TransformersEncoder(name, pretrained=trained), "Hugging Face's weights"
        spec = _hub_spec(name)
    origin = origin if trained else "random weights (seed 0)"
    description = f"{name} up to stride {max(encoder.strides)}, from {origin}"
    if trained and not is_timms and Path(name).is_dir() and (export := find_export(Path(name))):
        encoder.values = values_of(*export)
    stored = Stored(encoder.state_dict(), origin, encoder=spec, values=encoder.values)
    return Loaded(encoder.eval(), description, trained, stored)
