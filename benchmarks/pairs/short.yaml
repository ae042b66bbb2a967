# `folder` for 100 steps on a 6 x 6 grid, as an overlay for the candidates beside it
vars: {view: 96}
model:
  schedule: {warmup_epochs: 0.1}
data:
  batch_size: 8
  epoch_size: 800
  monitor_size: 32
  probe_images: 160
  views:
    crop: {scale: [0.1, 0.4]}
trainer: {max_epochs: 1, num_sanity_val_steps: 0}
