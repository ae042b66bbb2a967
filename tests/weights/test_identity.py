"""What the caches know a frozen model by."""

import runpy
from pathlib import Path

import torch

from dclfw import Encoder
from dclfw.weights.identity import identity_of_encoder
from dclfw.weights.load import load_encoder


def test_the_same_weights_in_other_layers_are_another_model():
    def identity(**arguments):
        torch.manual_seed(0)
        return identity_of_encoder(Encoder("test_resnet", **arguments).eval())

    variants = [{}, {}, {"stride": 8}, {"options": {"act_layer": "gelu"}}, {"options": {"output_stride": 16}}]
    assert len({identity(**arguments) for arguments in variants}) == 4


def test_the_code_of_a_users_network_counts_with_the_functions_that_it_calls():
    def identity(outer="x", inner="x"):
        path = Path(f"script{len(list(Path().glob('script*')))}.py")
        path.write_text(
            f"import torch\ndef helper(x): return {inner}\n"
            f"class Net(torch.nn.Conv2d):\n  def forward(self, x): return helper(super().forward({outer}))\n"
        )
        torch.manual_seed(0)
        return identity_of_encoder(
            load_encoder(runpy.run_path(str(path), run_name="__main__")["Net"](3, 4, 8, 8)).encoder
        )

    assert len({identity(), identity(), identity(outer="-x"), identity(inner="-x")}) == 3
