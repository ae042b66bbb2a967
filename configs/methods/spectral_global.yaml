# The image-level spectral baseline (Eq. 1): ResNet-50, ImageNet, 101 epochs
extends: methods/densecl # for its encoder and views
vars:
  hidden: 8192
model:
  class_path: SpectralContrast
  strategy: Identity
  sampler: PooledSampler
  negatives: batch
  exclude_positives: true
  normalize: ball
  mu: 10
  projector:
    hidden: ["${vars.hidden}", "${vars.hidden}"]
    dim: ${vars.hidden}
    norm: batch
    final_norm: true
  weight: 1
  terms: null
  teacher: null
  optimizer: {lr: 0.05}
data:
  batch_size: 48 # 384 on 8 devices
trainer:
  max_epochs: 101
