import torch

from dclfw import SyntheticData


def test_synthetic_views_are_the_noisy_image_and_splits_differ():
    data = SyntheticData(train_size=4, val_size=4, batch_size=4)
    batch = next(iter(data.train_dataloader()))
    assert len(batch.views) == 1
    assert torch.equal(batch.views[0].images[0], data.sources.train.image(int(batch.ids[0])))
    assert not torch.equal(data.sources.train.labels(0), data.sources.val.labels(0))
    assert not torch.equal(data.sources.val.labels(0), SyntheticData(val_size=4, seed=1).sources.val.labels(0))
