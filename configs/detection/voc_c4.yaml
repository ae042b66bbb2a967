# For `evaluate`: the paper's Faster R-CNN R50-C4 on Pascal VOC 07+12, 24,000 steps
task: detection
detection:
  neck: c4
  batch_norm: true
  precise_bn_steps: 200
  train_sizes: [480, 512, 544, 576, 608, 640, 672, 704, 736, 768, 800]
  test_size: 800
  max_size: 1333
  anchor_sizes: [32, 64, 128, 256, 512]
  train_proposals: [12000, 2000]
  test_proposals: [6000, 1000]
  regions: 512
  optimizer: sgd
  lr: 0.02
  weight_decay: 1e-4
  images_per_step: 16
  warmup_steps: 100
  decay_at: [0.75, 0.916667] # steps 18,000 and 22,000
trainer:
  max_steps: 24000
