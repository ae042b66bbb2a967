# What the ResNet methods share, as a base for your own: ResNet-50, 100 epochs, 8 workers, mixed precision
# Unlike the originals of all methods, blur is a true Gaussian, color changes are in floating point, and a head's
# BatchNorm takes its statistics from the valid patches alone. In published results, VOC is the AP of Faster R-CNN
# R50-C4, and COCO the box and mask AP of Mask R-CNN.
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
