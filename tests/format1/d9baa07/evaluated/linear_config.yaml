task: linear
split: null
seed_everything: 0
data:
  root: blocks
  ignore_index: 255
  color_map: null
  hold_out: name
  channels: 3
  value_range: null
  nodata: null
  rgb_bands: null
  train_images: null
  train_masks: null
  val_images: null
  val_masks: null
  test_images: null
  test_masks: null
  video_fps: 2.0
  maps: null
  batch_size: null
  num_workers: 0
  probe_size:
  - 32
  - 32
  seed: 0
  max_unreadable: 0.05
linear:
  max_patches: 262144
knn:
  memory_size: 102400
  passes: 2
  neighbors: 30
  temperature: 0.02
detection:
  neck: fpn
  masks: null
  width: 64
  head_convs: 1
  head_width: 256
  batch_norm: false
  precise_bn_steps: 200
  train_sizes:
  - 256
  - 288
  - 320
  test_size: 320
  max_size: 544
  anchor_sizes:
  - 16
  - 32
  - 64
  - 128
  - 256
  train_proposals:
  - 500
  - 500
  test_proposals:
  - 300
  - 150
  regions: 64
  optimizer: adamw
  lr: 0.0003
  weight_decay: 0.05
  images_per_step: null
  warmup_steps: 100
  decay_at:
  - 0.75
  - 0.92
  checkpoint_every: 500
trainer:
  accelerator: auto
  devices: auto
  num_nodes: 1
  strategy: auto
  precision: 32-true
  max_steps: 1000
labels: null
draws: 5
