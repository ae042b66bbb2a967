# Teach a ResNet-18 from DINOv2-S on your own images, in minutes on two cores: --data.root DIR
vars: # what the `gpu` overlay enlarges
  view: 128
  grid: 16
  teacher_patches: 768
overlays:
  quick: # the teacher has time for fine maps of only some images
    vars: {view: 128}
    data: {epoch_size: 1200, max_images: 128}
model:
  class_path: MSEContrast
  encoder: {name: resnet18.a1_in1k, pretrained: true}
  teacher:
    class_path: FrozenTeacher
    model: facebook/dinov2-small
    patches: ${vars.teacher_patches}
    whiten: 0.25
    bfloat16: true
    center_images: 16
  strategy: Identity
  views: each
  sampler: {class_path: OverlapSampler, stride: 16, size: "${vars.grid}"}
  projector: &linear {class_path: MLP, dim: null}
  terms:
    last: # so that the last stage is not left behind
      loss: MSELoss
      views: each
      projector: *linear
      weight: 0.25
  optimizer: {class_path: Muon, lr: 1e-2, weight_decay: 0.05, widest: 256, wide_rate: 0.1}
  schedule: {warmup_epochs: 0.1}
  fine_tuning: {freeze_batchnorm: true} # so that a rate of 0 returns the start
data:
  class_path: FolderData
  batch_size: 8
  epoch_size: 3200
  monitor_size: 64
  probe_images: 64
  views:
    crop:
      size: ${vars.view}
      scale: [0.18, 0.6]
      color: {brightness: 0.2, contrast: 0.2, saturation: 0.1, hue: 0.025, gray: 0}
trainer:
  devices: 1 # more devices share the batch, so the steps stay the same
  max_epochs: 2
  precision: fastest
  sync_batchnorm: true
