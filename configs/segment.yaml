# Masks from a dozen labels, by a U-Net that also reads DINOv2-S: --data.root DIR [--init_from MODEL]
init_from: resnet18.a1_in1k
vars:
  view: 128
overlays:
  quick: &short
    vars: {view: 128}
    data: {epoch_size: 800, monitor_size: 8, probe_images: 16}
  cpu: *short
model:
  class_path: Segmenter
  decoder: {class_path: UNet}
  teacher: {class_path: FrozenTeacher, model: facebook/dinov2-small, patches: 1728}
  optimizer: {class_path: AdamW, lr: 3e-3, weight_decay: 0.01}
  schedule: {warmup_epochs: 0.3}
data:
  class_path: SegmentData
  batch_size: 8
  monitor_size: 8
  probe_images: 32
  views:
    crop:
      size: ${vars.view}
      scale: [0.18, 0.63]
      ratio: [0.9, 1.1]
      color: {brightness: 0.2, contrast: 0.2, saturation: 0.1, hue: 0.025, gray: 0}
probe:
  every_n_epochs: 0
trainer:
  devices: 1 # more devices share the batch, so the steps stay the same
  max_epochs: 2
  check_val_every_n_epoch: 5
  precision: fastest
  sync_batchnorm: true
