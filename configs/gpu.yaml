# An overlay that enlarges `distill` and `adapt` to a GPU's size: --config distill --config gpu
vars:
  view: 224
  grid: 28
  teacher_patches: 3072
model:
  teacher: {cache_gb: 32}
  schedule: {warmup_epochs: 1}
data:
  batch_size: 64
  num_workers: 8
  epoch_size: 12800
  monitor_size: 256
  probe_images: 256
probe:
  every_n_epochs: 5
trainer:
  devices: 1 # more devices share the batch, so the steps stay the same
  max_epochs: 20
