# For `evaluate`: shrinks a detection protocol to a trial of a few minutes, and is what --config cpu means there
detection:
  width: 64
  head_width: 256
  precise_bn_steps: 10
  train_sizes: [160, 192]
  test_size: 192
  max_size: 320
  anchor_sizes: [16, 32, 64, 96, 160]
  train_proposals: [300, 100]
  test_proposals: [100, 30]
  regions: 32
  lr: 0.0025
  images_per_step: null
trainer:
  max_steps: 100
