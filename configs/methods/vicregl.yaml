# VICRegL: ResNet-50, ImageNet, 300 epochs, two views
# Published: 55.9 in linear segmentation of VOC. Unlike the original, features are matched by the backbone's cosine
# and not by the projections' distance, both directions keep 20 matches by position where its code keeps 20 and 4, and
# the local head has the same rate as the rest.
extends: imagenet
vars:
  hidden: 8192
  local_hidden: 512
model:
  class_path: DenseContrast
  strategy: {class_path: Nearest, by: position, keep: 20}
  loss: {class_path: VICRegLoss, rank_by: position}
  projector: {class_path: MLP, hidden: ["${vars.local_hidden}", "${vars.local_hidden}"], dim: "${vars.local_hidden}"}
  weight: 0.25
  terms:
    features:
      strategy: Nearest
      loss: VICRegLoss
      share_projector: true
      weight: 0.25
    image:
      sampler: PooledSampler
      loss: VICRegLoss
      projector: {class_path: MLP, hidden: ["${vars.hidden}", "${vars.hidden}"], dim: "${vars.hidden}"}
      views: [[0, 1]] # the loss is symmetric
      weight: 0.75
  optimizer: {class_path: LARS, lr: 0.2, reference_batch: 256, weight_decay: 1e-6}
  schedule: {warmup_epochs: 10}
data:
  batch_size: 64 # 2048 on 32 devices
  views:
    first:
      size: ${vars.view}
      color: {blur: 1.0}
    second:
      size: ${vars.view}
      color: {blur: 0.1, solarize: 0.2}
trainer:
  max_epochs: 300
