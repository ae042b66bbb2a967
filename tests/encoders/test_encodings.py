import copy

import pytest
import torch

from dclfw.encoders.encodings import Encodings
from support import recipe


@pytest.mark.parametrize(("name", "passes"), [("ibot", 2), ("selfpatch", 2), ("pixpro", 2), ("densecl", 1)])
def test_views_share_a_pass_only_without_batchnorm(masked_folder, monkeypatch, name, passes):
    flags = {"model.encoder.options.drop_path_rate": 0}
    model, batch = recipe(name, masked_folder, flags)
    apart, sizes = copy.deepcopy(model), []
    model.encoder.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0].images)))
    model(batch)["loss"].backward()
    assert (len(sizes), max(sizes)) == (passes, 8 if name in ("ibot", "selfpatch") else 4)
    monkeypatch.setattr(Encodings, "_together", lambda self, views: [self.encoder(view) for view in views])
    apart(batch)["loss"].backward()
    for own, other in zip(model.parameters(), apart.parameters(), strict=True):
        torch.testing.assert_close(own.grad, other.grad, atol=1e-4, rtol=1e-3)
