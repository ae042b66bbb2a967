# The image-level spectral baseline (Eq. 1): ResNet-50, ImageNet, 101 epochs
extends: imagenet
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
    class_path: MLP
    hidden: ["${vars.hidden}", "${vars.hidden}"]
    dim: ${vars.hidden}
    norm: batch
    final_norm: true
  views: [[0, 1]]
  optimizer: {class_path: SGD, lr: 0.05, reference_batch: 256, weight_decay: 1e-4, decay_vectors: true}
data:
  batch_size: 48 # 384 on 8 devices
  views:
    crop:
      count: 2
      size: ${vars.view}
      scale: [0.2, 1]
      color: {saturation: 0.4, blur: 0.5}
trainer:
  max_epochs: 101
