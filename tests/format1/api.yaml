# Public names at commit 5c49cb6. A default of ... is not a plain value. A class also has its bases' methods.
AdamW:
  path: dclfw.modules.optimizers.AdamW
  takes: (lr=0.001, betas=(0.9, 0.999), *, weight_decay=0.0, final_weight_decay=None, reference_batch=None, decay_vectors=False, clip_per_tensor=None)
  bases: [Optimizer]
  methods:
    create: (groups)
AggregatingViT:
  path: dclfw.encoders.aggregator.AggregatingViT
  takes: (name='vit_small_patch16_224', heads=None, options=None, *, pretrained=False, stride=None, mean=None, std=None, pyramid=None)
  bases: [Encoder]
  methods:
    forward: (view)
AllPairs:
  path: dclfw.strategies.all_pairs.AllPairs
  takes: (*args, **kwargs)
  bases: [PairStrategy]
  methods:
    matrix: (anchor, target)
Alpha:
  path: dclfw.metrics.alpha.Alpha
  takes: (*, count, **kwargs)
  methods:
    update: (pairs, labels)
    compute: ()
    add: (*values)
Batch:
  path: dclfw.types.Batch
  takes: (views, ids, labels=None, skipped=())
  fields: [views, ids, labels, skipped]
BlockMask:
  path: dclfw.data.block_mask.BlockMask
  takes: (patch=16, probability=0.5, ratio=(0.1, 0.5))
  methods:
    draw: (rng, height, width)
    arguments: ()
Circulant:
  path: dclfw.strategies.circulant.Circulant
  takes: (radius=1)
  bases: [PairStrategy]
  methods:
    matrix: (anchor, target)
Color:
  path: dclfw.data.color.Color
  takes: (jitter=0.8, brightness=0.4, contrast=0.4, saturation=0.2, hue=0.1, gray=0.2, blur=0.0, sigma=(0.1, 2.0), solarize=0.0)
  methods:
    draw: (rng)
    apply: (images, draws)
    arguments: ()
Crop:
  path: dclfw.data.crop.Crop
  takes: (size=224, scale=(0.08, 1.0), ratio=(0.75, 1.3333333333333333), flip=0.5, min_overlap=0.0, interpolation='bilinear', color=None, count=1, mask=None)
  methods:
    draw: (rng, width, height, first=None)
    shrink: (window)
    cut: (image, window)
    arguments: ()
CropQueryViT:
  path: dclfw.encoders.query_vit.CropQueryViT
  takes: (name='vit_small_patch16_224', *, pretrained=False, stride=None, mean=None, std=None, options=None, pyramid=None)
  bases: [MaskedViT, Encoder]
  methods:
    encode: (views, index)
DenseContrast:
  path: dclfw.modules.dense_contrast.DenseContrast
  takes: (encoder=None, *, loss, strategy=None, sampler=None, projector=None, predictor=None, views=None, weight=1.0, pool=None, terms=None, teacher=None, optimizer=None, schedule=None)
  methods:
    forward: (batch)
    encodings: (batch)
    compile_encoders: ()
    feature_map: (images)
    training_step: (batch, batch_idx)
    validation_step: (batch, batch_idx)
    configure_optimizers: ()
    optimizer_step: (*args, **kwargs)
    load_from_checkpoint: (checkpoint_path, map_location='cpu')
    arguments: ()
DenseDataModule:
  path: dclfw.datamodules.base.DenseDataModule
  takes: (batch_size=32, num_workers=0, views=None, epoch_size=None, monitor_size=256, monitor_batch_size=32, probe_images=128, probe_size=(192, 256), seed=0, regions=None, max_unreadable=0.05, reduced_decoding=True)
  properties: [sources, monitor_sources]
  methods:
    splits: ()
    monitor_splits: ()
    check: ()
    setup: (stage)
    train_dataloader: ()
    val_dataloader: ()
    probe_batches: ()
    monitor_images: ()
    calibration_batches: ()
DenseLoss:
  path: dclfw.losses.base.DenseLoss
  takes: (*args, **kwargs)
  properties: [needs_image_negatives]
  methods:
    build: (dim)
    compute: (pairs)
    update: (targets)
    forward: (pairs)
    collapsed: (pairs, length=1.0)
    total: (*sums)
    arguments: ()
Diagnostic:
  path: dclfw.callbacks.base.Diagnostic
  takes: ()
  methods:
    publish: (trainer, module, values)
    explain: (trainer, key, reason)
Distance:
  path: dclfw.strategies.distance.Distance
  takes: (threshold=0.7)
  bases: [PairStrategy]
  methods:
    matrix: (anchor, target)
DistillationLoss:
  path: dclfw.losses.distillation.DistillationLoss
  takes: (student_temperature=0.1, teacher_temperature=0.04, final_teacher_temperature=None, warmup=0.0, center_momentum=0.9)
  bases: [DenseLoss]
  methods:
    build: (dim)
    compute: (pairs)
    update: (targets)
EffectiveRank:
  path: dclfw.metrics.effective_rank.EffectiveRank
  takes: (max_patches=16384, **kwargs)
  methods:
    compute: ()
    update: (features, ids=None)
    reset: ()
    pool: ()
Encoder:
  path: dclfw.encoders.base.Encoder
  takes: (name='resnet18', pretrained=False, stride=None, mean=None, std=None, options=None, pyramid=None)
  methods:
    create_model: (pretrained)
    forward: (view)
    encode: (views, index)
    treats_images_apart: ()
    as_teacher: ()
    feature_map: (images, stride=16)
    standardize: (images)
    arguments: ()
Encoding:
  path: dclfw.types.Encoding
  takes: (view, maps, pooled, pyramid=(), queries=None, aggregator=None)
  fields: [view, maps, pooled, pyramid, queries, aggregator]
FPN:
  path: dclfw.encoders.fpn.FPN
  takes: (dim=256, levels=4)
  methods:
    build: (channels)
    forward: (maps)
    arguments: ()
FeatureMonitor:
  path: dclfw.callbacks.features.FeatureMonitor
  takes: (layer=None, max_patches=16384)
  bases: [Diagnostic]
Fixed:
  path: dclfw.strategies.fixed.Fixed
  takes: (path)
  bases: [PairStrategy]
  methods:
    matrix: (anchor, target)
FolderData:
  path: dclfw.datamodules.folder.FolderData
  takes: (root=None, ignore_index=255, monitor_root=None, color_map=None, channels=3, *, batch_size=32, num_workers=0, views=None, epoch_size=None, monitor_size=256, monitor_batch_size=32, probe_images=128, probe_size=(192, 256), seed=0, regions=None, max_unreadable=0.05, reduced_decoding=True)
  bases: [DenseDataModule]
  methods:
    splits: ()
    monitor_splits: ()
GridSampler:
  path: dclfw.samplers.grid.GridSampler
  takes: (level=-1)
  bases: [Sampler]
  methods:
    forward: (encoding, partner)
Head:
  path: dclfw.heads.base.Head
  takes: (*args, **kwargs)
  methods:
    build: (dim)
    forward: (patches)
    arguments: ()
HealthMonitor:
  path: dclfw.callbacks.health.HealthMonitor
  takes: (max_patches=16384)
  bases: [Diagnostic]
  methods:
    state_dict: ()
    load_state_dict: (state_dict)
Identity:
  path: dclfw.strategies.identity.Identity
  takes: (*args, **kwargs)
  bases: [PairStrategy]
  methods:
    matrix: (anchor, target)
ImageSource:
  path: dclfw.data.source.ImageSource
  takes: (*args, **kwargs)
  methods:
    image: (index)
    picture: (index)
    labels: (index)
InfoNCEContrast:
  path: dclfw.modules.presets.InfoNCEContrast
  takes: (encoder=None, *, negatives='image', temperature=0.3, queue_size=65536, queue_patches=None, strategy=None, sampler=None, projector=None, predictor=None, views=None, weight=1.0, pool=None, terms=None, teacher=None, optimizer=None, schedule=None)
  bases: [DenseContrast]
InfoNCELoss:
  path: dclfw.losses.infonce.InfoNCELoss
  takes: (negatives='image', temperature=0.3, queue_size=65536, queue_patches=None)
  bases: [DenseLoss]
  properties: [needs_image_negatives]
  methods:
    build: (dim)
    update: (targets)
    compute: (pairs)
    collapsed: (pairs, length=1.0)
LARS:
  path: dclfw.modules.optimizers.LARS
  takes: (lr=1.0, momentum=0.9, trust=0.001, *, weight_decay=0.0, final_weight_decay=None, reference_batch=None, decay_vectors=False, clip_per_tensor=None)
  bases: [Optimizer]
  methods:
    create: (groups)
LinearProbe:
  path: dclfw.metrics.probe.LinearProbe
  takes: (**kwargs)
  methods:
    update: (features, labels, ids, fit)
    compute: ()
LookAlike:
  path: dclfw.strategies.look_alike.LookAlike
  takes: (k=16, within=None, by='color', warmup=0.0, reference=None)
  bases: [TopK, PairStrategy]
  methods:
    train: (mode=True)
    likeness: (anchor, target)
LossMonitor:
  path: dclfw.callbacks.loss.LossMonitor
  takes: ()
  bases: [Diagnostic]
MLP:
  path: dclfw.heads.mlp.MLP
  takes: (dim=256, hidden=(), norm='batch', activation='relu', final_norm=False)
  bases: [Head]
  methods:
    build: (dim)
    forward: (patches)
MSEContrast:
  path: dclfw.modules.presets.MSEContrast
  takes: (encoder=None, *, strategy=None, sampler=None, projector=None, predictor=None, views=None, weight=1.0, pool=None, terms=None, teacher=None, optimizer=None, schedule=None)
  bases: [DenseContrast]
MSELoss:
  path: dclfw.losses.mse.MSELoss
  takes: (*args, **kwargs)
  bases: [DenseLoss]
  methods:
    compute: (pairs)
MaskedSampler:
  path: dclfw.samplers.masked.MaskedSampler
  takes: (level=-1)
  bases: [Sampler]
  methods:
    forward: (encoding, partner)
MaskedViT:
  path: dclfw.encoders.masked_vit.MaskedViT
  takes: (name='vit_small_patch16_224', *, pretrained=False, stride=None, mean=None, std=None, options=None, pyramid=None)
  bases: [Encoder]
  methods:
    forward: (view)
    with_queries: (view, queries=None, see_each_other=False)
    embed: (images)
MuK1:
  path: dclfw.metrics.spectrum.MuK1
  takes: (k=None, *, count, **kwargs)
  methods:
    k_for: (pairs)
    update: (pairs)
    compute: ()
    add: (*values)
Muon:
  path: dclfw.modules.optimizers.Muon
  takes: (lr=0.01, momentum=0.9, *, weight_decay=0.0, final_weight_decay=None, reference_batch=None, decay_vectors=False, clip_per_tensor=None)
  bases: [Optimizer]
  methods:
    create: (groups)
Nearest:
  path: dclfw.strategies.nearest.Nearest
  takes: (*args, **kwargs)
  bases: [PairStrategy]
  methods:
    matrix: (anchor, target)
Neighborhood:
  path: dclfw.strategies.neighborhood.Neighborhood
  takes: (size=3, circular=False)
  bases: [PairStrategy]
  methods:
    matrix: (anchor, target)
Optimizer:
  path: dclfw.modules.optimizers.Optimizer
  takes: (lr=0.001, weight_decay=0.0, final_weight_decay=None, reference_batch=None, decay_vectors=False, clip_per_tensor=None)
  methods:
    create: (groups)
    build: (parameters)
    peak_lr: (global_batch)
    prepare_step: (optimizer, lr, progress)
    arguments: ()
OverlapSampler:
  path: dclfw.samplers.overlap.OverlapSampler
  takes: (size=None, level=-1)
  bases: [Sampler]
  methods:
    forward: (encoding, partner)
PCR:
  path: dclfw.metrics.pcr.PCR
  takes: (max_patches=16384, **kwargs)
  methods:
    compute: ()
    update: (features, ids=None)
    reset: ()
    pool: ()
PairCounts:
  path: dclfw.metrics.pair_counts.PairCounts
  takes: (*, count, **kwargs)
  methods:
    update: (pairs)
    compute: ()
    add: (*values)
PairMonitor:
  path: dclfw.callbacks.pairs.PairMonitor
  takes: (k=None, reference=None, clusters=16)
  bases: [Diagnostic]
PairStrategy:
  path: dclfw.strategies.base.PairStrategy
  takes: (*args, **kwargs)
  methods:
    matrix: (anchor, target)
    forward: (anchor, target)
    arguments: ()
Pairs:
  path: dclfw.types.Pairs
  takes: (anchor, target, matrix, aligned=True, mixing=None)
  fields: [anchor, target, matrix, aligned, mixing]
  methods:
    weights: (dtype=...)
    spread: (values)
    degrees: (dtype=...)
    of_anchors: (start, count)
    unmixed: ()
Patches:
  path: dclfw.types.Patches
  takes: (features, boxes, valid, grid=None, view=None, progress=0.0)
  fields: [features, boxes, valid, grid, view, progress]
  methods:
    colors: ()
    detach: ()
PictureMonitor:
  path: dclfw.callbacks.pictures.PictureMonitor
  takes: (every_n_epochs=5)
PixelViT:
  path: dclfw.encoders.pixel_vit.PixelViT
  takes: (locality=True, size=14, width=24, heads=2, mean=None, std=None, options=None)
  bases: [Encoder]
  methods:
    create_model: (pretrained)
PooledSampler:
  path: dclfw.samplers.pooled.PooledSampler
  takes: (level=-1)
  bases: [Sampler]
  methods:
    forward: (encoding, partner)
PositionQueryViT:
  path: dclfw.encoders.query_vit.PositionQueryViT
  takes: (name='vit_small_patch16_224', *, pretrained=False, stride=None, mean=None, std=None, options=None, pyramid=None)
  bases: [MaskedViT, Encoder]
  methods:
    create_model: (pretrained)
    encode: (views, index)
    positions: (boxes, view)
ProbeMonitor:
  path: dclfw.callbacks.probe.ProbeMonitor
  takes: (every_n_epochs=1)
  bases: [Diagnostic]
  methods:
    with_data: (train, val)
Propagation:
  path: dclfw.heads.mixing.Propagation
  takes: (gamma=2.0, layers=1)
  bases: [Head]
  methods:
    weights: (patches)
    build: (dim)
    forward: (patches)
Prototypes:
  path: dclfw.heads.prototypes.Prototypes
  takes: (count=8192, hidden=(2048, 2048), bottleneck=256, train_gain=False, freeze=0.0)
  bases: [Head]
  methods:
    build: (dim)
    forward: (patches)
QuerySampler:
  path: dclfw.samplers.queries.QuerySampler
  takes: (level=-1)
  bases: [Sampler]
  methods:
    forward: (encoding, partner)
RegionSampler:
  path: dclfw.samplers.regions.RegionSampler
  takes: (dim=256, hidden=1024)
  bases: [Sampler]
  methods:
    build: (channels)
    forward: (encoding, partner)
Regions:
  path: dclfw.data.regions.Regions
  takes: (count=4, jitter=0.1, cutout=0.5, search_side=None, cache_dir=None)
  methods:
    draw: (rng, proposals, first, crop, size)
    arguments: ()
SGD:
  path: dclfw.modules.optimizers.SGD
  takes: (lr=0.03, momentum=0.9, *, weight_decay=0.0, final_weight_decay=None, reference_batch=None, decay_vectors=False, clip_per_tensor=None)
  bases: [Optimizer]
  methods:
    create: (groups)
Sampler:
  path: dclfw.samplers.base.Sampler
  takes: (level=-1)
  methods:
    build: (channels)
    forward: (encoding, partner)
    arguments: ()
Schedule:
  path: dclfw.modules.schedule.Schedule
  takes: (warmup_epochs=0.0, start_factor=0.01, final_lr=0.0)
  methods:
    lr: (peak, step, total_steps, steps_per_epoch)
    arguments: ()
SpectralContrast:
  path: dclfw.modules.presets.SpectralContrast
  takes: (encoder=None, *, negatives='batch', mu=1.0, normalize='sphere', exclude_positives=False, strategy=None, sampler=None, projector=None, predictor=None, views=None, weight=1.0, pool=None, terms=None, teacher=None, optimizer=None, schedule=None)
  bases: [DenseContrast]
SpectralLoss:
  path: dclfw.losses.spectral.SpectralLoss
  takes: (negatives='batch', mu=1.0, normalize='sphere', exclude_positives=False)
  bases: [DenseLoss]
  methods:
    compute: (pairs)
    collapsed: (pairs, length=1.0)
SpeedMonitor:
  path: dclfw.callbacks.speed.SpeedMonitor
  takes: ()
  bases: [Diagnostic]
Splits:
  path: dclfw.data.source.Splits
  takes: (train, val)
  fields: [train, val]
SyntheticData:
  path: dclfw.datamodules.synthetic.SyntheticData
  takes: (noise=0.5, train_size=1024, val_size=256, size=14, objects=4, channels=3, sigma=(2.0, 4.0), background=0.007, color_width=None, views=None, probe_images=256, probe_size=None, *, batch_size=32, num_workers=0, epoch_size=None, monitor_size=256, monitor_batch_size=32, seed=0, regions=None, max_unreadable=0.05, reduced_decoding=True)
  bases: [DenseDataModule]
  methods:
    splits: ()
Teacher:
  path: dclfw.modules.teacher.Teacher
  takes: (momentum=0.99, final_momentum=1.0)
  methods:
    update: (averages, parameters, progress)
    arguments: ()
TensorSource:
  path: dclfw.data.source.TensorSource
  takes: (images, labels=None)
  bases: [ImageSource]
  methods:
    image: (index)
    labels: (index)
Term:
  path: dclfw.term.Term
  takes: (loss, strategy=None, sampler=None, projector=None, predictor=None, views=None, weight=1.0, pool=None, share_projector=False)
  methods:
    build: (channels, with_teacher, main)
    averaged: ()
    view_pairs: (count)
    forward: (student, teacher, progress)
    pairs: (student, teacher, progress)
    arguments: ()
TimmSyncBatchNorm:
  path: dclfw.modules.sync_batchnorm.TimmSyncBatchNorm
  takes: (*args, **kwargs)
  methods:
    apply: (model)
    revert: (model)
TopK:
  path: dclfw.strategies.top_k.TopK
  takes: (k=4, within=None, include_self=False)
  bases: [PairStrategy]
  methods:
    matrix: (anchor, target)
    likeness: (anchor, target)
UntrainedReference:
  path: dclfw.callbacks.reference.UntrainedReference
  takes: ()
  methods:
    setup: (trainer, module, stage)
UserError:
  path: dclfw.errors.UserError
  takes: (*args, **kwargs)
View:
  path: dclfw.types.View
  takes: (images, boxes, color=None, original=None, mask=None, regions=None, cutouts=None, number=0)
  fields: [images, boxes, color, original, mask, regions, cutouts, number]
WindowAverage:
  path: dclfw.heads.mixing.WindowAverage
  takes: (size=1, layers=0)
  bases: [Head]
  methods:
    weights: (patches)
    forward: (patches)
    build: (dim)
load_backbone:
  path: dclfw.weights.backbone.load_backbone
  takes: (model, *, arch=None, checkpoint='last', teacher=False)
graph.bound:
  path: dclfw.graph.bound
  takes: (alpha, mu)
graph.circulant_spectrum:
  path: dclfw.graph.circulant_spectrum
  takes: (patches, radius)
graph.components:
  path: dclfw.graph.components
  takes: (matrix, aligned=True)
graph.image_bound:
  path: dclfw.graph.image_bound
  takes: (epsilon, image_graph, k)
graph.kronecker_spectrum:
  path: dclfw.graph.kronecker_spectrum
  takes: (image_graph, matrix)
graph.label_error:
  path: dclfw.graph.label_error
  takes: (adjacency, labels)
graph.leading_spectrum:
  path: dclfw.graph.leading_spectrum
  takes: (matrix, count, aligned=True, grid=None)
graph.normalized_adjacency:
  path: dclfw.graph.normalized_adjacency
  takes: (matrix)
graph.patch_bound:
  path: dclfw.graph.patch_bound
  takes: (alpha, image_graph, matrix, k)
graph.probe_error:
  path: dclfw.graph.probe_error
  takes: (adjacency, labels, k)
graph.spectral_embedding:
  path: dclfw.graph.spectral_embedding
  takes: (adjacency, k)
graph.spectrum:
  path: dclfw.graph.spectrum
  takes: (matrix, aligned=True)
testing.check_strategy:
  path: dclfw.testing.check_strategy
  takes: (strategy, grids=((4, 4), (3, 5)))
