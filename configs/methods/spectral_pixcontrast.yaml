# PixContrast with the spectral loss: ResNet-50, ImageNet, 100 epochs (the paper's Table 2)
vars: # the sizes that the `cpu` overlay shrinks
  resnet: resnet50
  stride: 32
  view: 224
  hidden: 4096
model:
  class_path: SpectralContrast
  encoder:
    name: ${vars.resnet}
    stride: ${vars.stride}
  strategy: Distance
  negatives: batch # the paper states neither this nor mu
  mu: 10
  weight: 2 # the sum of both directions
  projector: {class_path: MLP, hidden: ["${vars.hidden}"], dim: 256}
  teacher: {momentum: 0.99}
  optimizer: {class_path: LARS, lr: 1.0, reference_batch: 256, weight_decay: 1e-5}
  schedule: {warmup_epochs: 5, final_lr: 1e-6}
data:
  class_path: FolderData
  batch_size: 128 # 1024 on 8 devices
  num_workers: 8
  views:
    first:
      size: ${vars.view}
      color: {blur: 1.0}
    second:
      size: ${vars.view}
      color: {blur: 0.1, solarize: 0.2}
trainer:
  max_epochs: 100
  precision: auto
  sync_batchnorm: true
