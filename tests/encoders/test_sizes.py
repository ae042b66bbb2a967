"""Networks that take only some sizes."""

import pytest
import torch
from lightning import Callback

from dclfw import Encoder, UserError, runs
from dclfw.encoders.sizes import Sizes

ONE_SIZE = {"name": "beit_base_patch16_224", "options": {"depth": 1, "embed_dim": 24, "img_size": 48}}


@pytest.mark.parametrize("multiple", [1, 4, 8, 32, 64, 224])
@pytest.mark.parametrize("least_side", [96, 100, 224])
def test_the_trial_finds_the_multiple(multiple, least_side):
    def takes(height, width):
        return height % multiple == 0 and width % multiple == 0

    sizes = Sizes.by_trial(takes, (224, 224), (4, 8, 16, 32), least_side)
    assert (sizes.multiple, takes(*sizes.nearest((75, 301)))) == (multiple, True)


def test_features_of_any_image_come_from_the_nearest_size_that_the_network_takes():
    images = torch.rand(1, 3, 100, 75)
    assert Encoder("test_vit").feature_map(images).shape[2:] == (6, 5)
    assert Encoder(**ONE_SIZE).feature_map(images).shape[2:] == (3, 3)


def test_a_view_of_another_size_is_refused_before_a_step_and_the_remedy_works(masked_folder):
    class NoStep(Callback):
        def on_before_optimizer_step(self, *args):
            pytest.fail("A step was taken.")

    settings = {"data.root": masked_folder, "model.encoder": ONE_SIZE, "wandb.mode": "disabled"}
    settings |= {"data.batch_size": 4, "data.epoch_size": 4, "trainer.max_epochs": 1, "pictures.every_n_epochs": 0}
    with pytest.raises(UserError, match=r"takes only 48 x 48.* --vars.view 48"):
        runs.fit("folder", {**settings, "trainer.callbacks": [NoStep()]}, "refused")
    assert runs.fit("folder", {**settings, "vars.view": 48}, "run").metrics["probe/miou"] > 0
