# The paper's synthetic study: a one-layer ViT that can learn locality, on noisy 14 x 14 images
model:
  class_path: SpectralContrast
  encoder: PixelViT
  strategy: {class_path: Neighborhood, size: 3}
  negatives: image
  normalize: none
  projector: {class_path: MLP, dim: 24}
  optimizer: {class_path: AdamW, lr: 0.01, weight_decay: 0.05}
  schedule: {warmup_epochs: 0.5}
data:
  class_path: SyntheticData
  noise: 0.5
  batch_size: 16
trainer:
  devices: 1 # more devices share the batch, so the steps stay the same
  max_epochs: 5
