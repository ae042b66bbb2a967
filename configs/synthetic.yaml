# The paper's synthetic study: a one-layer ViT that can learn locality, on noisy 14 x 14 images
# The paper leaves these unstated: objects with sigma from 2 to 4 and colors drawn for each image, no views, a width
# of 24 with 2 heads, and 5 epochs of AdamW. They were chosen on seeds 100 and 101, and the gain from locality shrinks
# with much longer training. Negatives are as in Eq. 1; --model.exclude_positives true follows section 2.5.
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
