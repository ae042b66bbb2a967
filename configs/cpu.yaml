# An overlay that shrinks any recipe to a laptop's size: --config methods/NAME --config cpu
vars:
  resnet: resnet18
  stride: 16
  view: 96
  hidden: 512
model:
  optimizer: {class_path: AdamW, lr: 2e-3}
  schedule: {warmup_epochs: 0.5}
data:
  batch_size: 32
  num_workers: 0
  epoch_size: 1024
  monitor_size: 128
trainer:
  max_epochs: 4
