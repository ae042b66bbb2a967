import pytest
import torch

from dclfw import Color, Crop, TensorSource
from dclfw.data.loading.batches import Batches
from dclfw.data.loading.order import BatchRequest, FixedOrder, TrainingOrder


def test_draws_follow_seed_visit_and_index_alone():
    def boxes(seed, indices, visits):
        batches = Batches(TensorSource(torch.zeros(3, 3, 99, 99)), [Crop(8, color=Color(jitter=1))], seed)
        view = batches[BatchRequest(indices, visits)].views[0]
        return torch.cat([view.boxes, view.color], dim=1)

    assert torch.equal(boxes(0, [0, 1, 2], [5, 5, 5])[2], boxes(0, [2], [5])[0])
    assert len(torch.cat([boxes(0, [0, 1, 0], [0, 0, 1]), boxes(1, [0], [0])]).unique(dim=0)) == 4


@pytest.mark.parametrize(("images", "epoch_size"), [(50, None), (50, 24), (10, 48), (3, None)])
def test_global_batches_do_not_depend_on_the_ranks(images, epoch_size):
    def epochs(batch_size, ranks):
        orders = [TrainingOrder(images, batch_size, epoch_size, 0, rank, ranks) for rank in range(ranks)]
        for epoch in range(3):
            for order in orders:
                order.set_epoch(epoch)
            for requests in zip(*orders, strict=True):
                yield [sample for request in requests for sample in zip(*request[:2], strict=True)]

    batches = list(epochs(12, 1))
    assert batches == list(epochs(4, 3))
    assert len(batches) == 3 * max(1, (epoch_size or images) // 12)
    assert len({sample for batch in batches for sample in batch}) == 12 * len(batches), "no draw is used twice"


@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_monitor_batches_do_not_depend_on_the_ranks(ranks):
    orders = [list(FixedOrder(range(11), 4, rank, ranks)) for rank in range(ranks)]
    real = sorted(list(request.indices) for order in orders for request in order if not request.filler)
    assert real == [list(request.indices) for request in FixedOrder(range(11), 4)]
    assert sorted(index for indices in real for index in indices) == list(range(11))
    assert len({len(order) for order in orders}) == 1
