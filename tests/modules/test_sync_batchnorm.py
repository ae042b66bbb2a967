import torch
from timm.layers import BatchNormAct2d

from dclfw import Encoder, View
from dclfw.modules.sync_batchnorm import TimmSyncBatchNorm


def view(size):
    return View(torch.rand(2, 3, size, size), torch.tensor([[0.0, 0, 1, 1]] * 2))


def test_sync_batchnorm_keeps_timms_activations():
    encoder, inputs = Encoder("mobilenetv3_small_050").eval(), view(32)
    expected = encoder(inputs).maps
    converted = TimmSyncBatchNorm().apply(encoder).eval()
    assert any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in converted.modules())
    torch.testing.assert_close(converted(inputs).maps, expected)


def test_a_second_conversion_changes_nothing():
    plugin = TimmSyncBatchNorm()
    model = plugin.apply(torch.nn.Sequential(BatchNormAct2d(2)).eval())
    (layer,) = model
    assert plugin.apply(plugin.revert(model))[0] is layer
    assert model(-torch.ones(1, 2, 1, 1)).min() == 0
