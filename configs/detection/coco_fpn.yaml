# For `evaluate`: the paper's Mask R-CNN R50-FPN on COCO, 1x schedule, 90,000 steps
task: detection
detection:
  neck: fpn
  masks: true
  width: 256
  head_convs: 4
  head_width: 1024
  batch_norm: true # if false, the encoder's statistics are frozen, and new layers use GroupNorm
  precise_bn_steps: 200 # over which the statistics are estimated anew at the end
  train_sizes: [640, 672, 704, 736, 768, 800] # of the short side, as is test_size
  test_size: 800
  max_size: 1333 # of the long side
  anchor_sizes: [32, 64, 128, 256, 512]
  train_proposals: [2000, 1000] # before and after NMS
  test_proposals: [1000, 1000]
  regions: 512 # sampled from each image
  optimizer: sgd
  lr: 0.02
  weight_decay: 1e-4
  images_per_step: 16 # it takes the most GPUs that divide this, and accumulates gradients for the rest
  warmup_steps: 1000
  decay_at: [0.666667, 0.888889] # steps 60,000 and 80,000
trainer:
  max_steps: 90000
