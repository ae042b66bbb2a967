# What the ResNet methods share, as a base for your own: ResNet-50, 100 epochs, 8 workers, mixed precision
vars: # what the `cpu` overlay shrinks
  resnet: resnet50
  stride: 32
  view: 224
model:
  encoder:
    name: ${vars.resnet}
    stride: ${vars.stride}
data:
  class_path: FolderData
  num_workers: 8
trainer:
  max_epochs: 100
  precision: auto
  sync_batchnorm: true
