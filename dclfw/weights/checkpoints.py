"""The weights in dclfw's own checkpoints."""

from pathlib import Path
from typing import Any

from dclfw.base.errors import UserError
from dclfw.core.pixel_values import values_in
from dclfw.storage import migrate
from dclfw.weights.spec import encoder_spec
from dclfw.weights.stored import Network, Stored, under

_AROUND_THE_ENCODER = ("terms.", "head.", "decoder.", "frozen.")


def read_run(checkpoint: dict[str, Any], path: Path, teacher: bool) -> Stored:
    """Return the student's or the teacher's weights in a checkpoint, with the descriptions of their networks."""
    checkpoint = migrate.checkpoint(checkpoint, path)
    try:
        model = checkpoint["dclfw"]["model"]
        state = checkpoint["state_dict"]
        spec = model["init_args"].get("encoder") or encoder_spec("resnet18")
        encoder = under("teacher_encoder." if teacher else "encoder.", state)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged: it does not describe its model. Use another checkpoint.") from error
    if teacher and not encoder:
        raise UserError(f"{path} was trained without a teacher. Leave out --teacher.")
    heads = {key: value for key, value in state.items() if key.startswith(_AROUND_THE_ENCODER)}
    if teacher:  # the teacher's heads take the names of the student's
        heads |= {key.replace(".teacher.", ".", 1): value for key, value in heads.items() if ".teacher." in key}
    network: Network = "teacher" if teacher else "student"
    origin = f"the {network} of {path} at step {checkpoint.get('global_step', 0)}"
    own = checkpoint["dclfw"]
    began_trained = bool(own.get("pretrained"))
    stored = Stored(encoder, origin, network, spec, model, heads, values=values_in(own), began_trained=began_trained)
    return stored._replace(masks=None if teacher else own.get("masks"))
