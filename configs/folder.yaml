# Spectral PixContrast on your own images, in about five minutes on two cores: --data.root DIR
vars:
  view: 64
overlays:
  quick: # many small crops teach most in a short time
    model:
      projector: {hidden: []}
    data:
      batch_size: 16
      epoch_size: 4480
      views:
        crop: {scale: [0.03, 0.12]}
model:
  class_path: SpectralContrast
  encoder: {name: resnet18, stride: 16}
  strategy: Distance
  negatives: batch
  mu: 30
  projector: {class_path: MLP, hidden: [512], dim: 128}
  optimizer: {class_path: Muon, lr: 1.5e-2, weight_decay: 0.05}
  schedule: {warmup_epochs: 0.3}
data:
  class_path: FolderData
  batch_size: 16
  epoch_size: 2560 # so that the run takes as long on any folder
  monitor_size: 128
  views:
    # Small crops that mostly overlap, and mild color changes: a short run learns more from easy pairs.
    crop:
      count: 2
      size: ${vars.view}
      scale: [0.05, 0.2]
      min_overlap: 0.5
      color: {brightness: 0.2, contrast: 0.2, saturation: 0.1, hue: 0.05, gray: 0}
probe:
  every_n_epochs: 3 # it takes a sixth as long as an epoch
trainer:
  devices: 1 # more devices share the batch, so the steps stay the same
  max_epochs: 6
  precision: auto
  sync_batchnorm: true
