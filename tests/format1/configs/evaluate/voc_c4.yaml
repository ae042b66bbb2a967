task: detection
split: null
seed_everything: 0
data:
  root: null
  ignore_index: 255
  color_map: null
  batch_size: null
  num_workers: 0
  probe_size:
  - 192
  - 256
  seed: 0
linear:
  max_patches: 262144
knn:
  memory_size: 102400
  passes: 2
  neighbors: 30
  temperature: 0.02
detection:
  neck: c4
  masks: null
  width: 64
  head_convs: 1
  head_width: 256
  batch_norm: true
  precise_bn_steps: 200
  train_sizes:
  - 480
  - 512
  - 544
  - 576
  - 608
  - 640
  - 672
  - 704
  - 736
  - 768
  - 800
  test_size: 800
  max_size: 1333
  anchor_sizes:
  - 32
  - 64
  - 128
  - 256
  - 512
  train_proposals:
  - 12000
  - 2000
  test_proposals:
  - 6000
  - 1000
  regions: 512
  optimizer: sgd
  lr: 0.02
  weight_decay: 0.0001
  images_per_step: 16
  warmup_steps: 100
  decay_at:
  - 0.75
  - 0.916667
  checkpoint_every: 500
trainer:
  accelerator: auto
  devices: auto
  num_nodes: 1
  strategy: auto
  precision: 32-true
  max_steps: 24000
