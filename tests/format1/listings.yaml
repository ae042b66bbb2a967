# What plugins, configs and dashboard listed.
plugins:
  strategies: [AllPairs, Circulant, Distance, Fixed, Identity, LookAlike, Nearest, Neighborhood, SameColumn, TopK]
  modules: [DenseContrast, InfoNCEContrast, MSEContrast, SpectralContrast]
  losses: [DistillationLoss, InfoNCELoss, MSELoss, SpectralLoss]
  samplers: [GridSampler, MaskedSampler, OverlapSampler, PooledSampler, QuerySampler, RegionSampler]
  heads: [MLP, Propagation, Prototypes, WindowAverage]
  encoders: [AggregatingViT, CropQueryViT, Encoder, MaskedViT, PixelViT, PositionQueryViT]
  optimizers: [AdamW, LARS, Muon, SGD]
  datamodules: [FolderData, SyntheticData]
  callbacks: []
configs: [cpu, folder, imagenet, synthetic, detection/coco_fpn, detection/cpu, detection/voc_c4, methods/adclr, methods/densecl,
  methods/dupr, methods/ibot, methods/pixcontrast, methods/pixpro, methods/pqcl, methods/selfpatch, methods/simple_pixpro,
  methods/soco, methods/spectral_global, methods/spectral_pixcontrast]
dashboard:
  The trade-off:
    Label error: [pairs/alpha, pairs/alpha_estimate]
    Eigenvalue: [pairs/mu_k1]
    Bound: [pairs/bound, pairs/bound_estimate]
    Pairs: [pairs/per_patch, pairs/empty_share]
  Features:
    Loss: [train/loss, val/loss, health/collapsed_loss]
    Patch confusion rate: [features/pcr, health/collapsed_pcr]
    Effective rank: [features/effective_rank]
    What the features vary with: [health/position_share, health/image_share]
  Probes:
    Linear probe: [probe/miou, probe/accuracy]
  Speed:
    Images per second: [speed/images_per_second]
    Waiting for data: [speed/data_share]
  Pictures:
    B, its spectrum, and one patch with its positives: [pictures/pairs]
    Views, and the three main components of their features: [pictures/pca]
    Images, their labels, and the probe's predictions: [pictures/probe]
    The strategy matrix B: [pictures/B]
