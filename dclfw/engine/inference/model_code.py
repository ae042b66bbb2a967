"""The entry in a folder's record that changes with the model's layers and code, as its weights' digest does not."""

from dclfw.encoders.base import Encoder
from dclfw.engine.inference.results_folder import ResultsFolder
from dclfw.weights.identity import identity_of_encoder

_KEY = "the model's layers or code"


def model_code(encoder: Encoder, out: ResultsFolder) -> dict[str, str]:
    """Return the entry, unless the folder's record has none to compare it with."""
    earlier = out.recorded()
    return {} if earlier and _KEY not in earlier else {_KEY: identity_of_encoder(encoder)}
