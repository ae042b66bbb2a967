# An overlay for a first result in a fraction of the time: --config folder --config quick, or after `distill`
overlay: quick # so what a recipe has under overlays.quick follows
vars:
  view: 64
  grid: 12
  teacher_patches: 588
model:
  schedule: {warmup_epochs: 0.1}
data:
  batch_size: 8
  epoch_size: 3200
  monitor_size: 32
  probe_images: 32
trainer:
  devices: 1 # more devices share the batch, so the steps stay the same
  max_epochs: 1
  precision: fastest
