"""Dense contrastive learning with pluggable positive-pair strategies.

The names below, ``dclfw.runs``, ``dclfw.graph`` and ``dclfw.testing`` are the public API. They are imported on first
use, so that ``dclfw --help`` does not wait for torch.
"""

from typing import TYPE_CHECKING

from dclfw.lazy import lazy_names

__version__ = "0.1.0"

if TYPE_CHECKING:
    from dclfw.callbacks.base import Diagnostic
    from dclfw.callbacks.features import FeatureMonitor
    from dclfw.callbacks.health import HealthMonitor
    from dclfw.callbacks.loss import LossMonitor
    from dclfw.callbacks.pairs import PairMonitor
    from dclfw.callbacks.pictures import PictureMonitor
    from dclfw.callbacks.probe import ProbeMonitor
    from dclfw.callbacks.reference import UntrainedReference
    from dclfw.callbacks.speed import SpeedMonitor
    from dclfw.data.block_mask import BlockMask
    from dclfw.data.color import Color
    from dclfw.data.crop import Crop
    from dclfw.data.partners import NearbyFrame, Partner, Registered
    from dclfw.data.regions import Regions
    from dclfw.data.source import ImageSource, Splits, TensorSource
    from dclfw.datamodules.base import DenseDataModule
    from dclfw.datamodules.dataset import DatasetData
    from dclfw.datamodules.folder import FolderData
    from dclfw.datamodules.retrieved import Retrieved
    from dclfw.datamodules.synthetic import SyntheticData
    from dclfw.encoders.aggregator import AggregatingViT
    from dclfw.encoders.base import Encoder
    from dclfw.encoders.fpn import FPN
    from dclfw.encoders.masked_vit import MaskedViT
    from dclfw.encoders.module import ModuleEncoder
    from dclfw.encoders.pixel_vit import PixelViT
    from dclfw.encoders.query_vit import CropQueryViT, PositionQueryViT
    from dclfw.encoders.transformers import TransformersEncoder
    from dclfw.errors import Stopped, UserError
    from dclfw.heads.base import Head
    from dclfw.heads.centered import Centered
    from dclfw.heads.mixing import Propagation, WindowAverage
    from dclfw.heads.mlp import MLP
    from dclfw.heads.prototypes import Prototypes
    from dclfw.losses.base import DenseLoss
    from dclfw.losses.distillation import DistillationLoss
    from dclfw.losses.infonce import InfoNCELoss
    from dclfw.losses.mse import MSELoss
    from dclfw.losses.spectral import SpectralLoss
    from dclfw.losses.vicreg import VICRegLoss
    from dclfw.metrics.alpha import Alpha
    from dclfw.metrics.effective_rank import EffectiveRank
    from dclfw.metrics.pair_counts import PairCounts
    from dclfw.metrics.pcr import PCR
    from dclfw.metrics.probe import LinearProbe
    from dclfw.metrics.spectrum import MuK1
    from dclfw.modules.dense_contrast import DenseContrast
    from dclfw.modules.fine_tuning import FineTuning
    from dclfw.modules.frozen_teacher import FrozenTeacher
    from dclfw.modules.optimizers import LARS, SGD, AdamW, Muon, Optimizer, ParameterGroup
    from dclfw.modules.presets import InfoNCEContrast, MSEContrast, SpectralContrast
    from dclfw.modules.schedule import Schedule
    from dclfw.modules.sync_batchnorm import TimmSyncBatchNorm
    from dclfw.modules.teacher import TargetSide, Teacher
    from dclfw.modules.torch_optim import TorchOptimizer, TorchSchedule
    from dclfw.samplers.base import Sampler
    from dclfw.samplers.grid import GridSampler
    from dclfw.samplers.masked import MaskedSampler
    from dclfw.samplers.overlap import OverlapSampler
    from dclfw.samplers.pooled import PooledSampler
    from dclfw.samplers.queries import QuerySampler
    from dclfw.samplers.regions import RegionSampler
    from dclfw.samplers.segments import SegmentSampler
    from dclfw.strategies.all_pairs import AllPairs
    from dclfw.strategies.base import PairStrategy
    from dclfw.strategies.circulant import Circulant
    from dclfw.strategies.distance import Distance
    from dclfw.strategies.fixed import Fixed
    from dclfw.strategies.identity import Identity
    from dclfw.strategies.look_alike import LookAlike
    from dclfw.strategies.nearest import Nearest
    from dclfw.strategies.neighborhood import Neighborhood
    from dclfw.strategies.same_segment import SameSegment
    from dclfw.strategies.top_k import TopK
    from dclfw.term import Term
    from dclfw.types import Batch, Encoding, Pairs, Patches, View
    from dclfw.weights.backbone import load_backbone
else:
    __all__, __getattr__, __dir__ = lazy_names(__name__, __file__, ("graph", "runs", "testing"))
