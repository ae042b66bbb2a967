# Improve a foundation model on your own images, in minutes on two cores: --init_from MODEL --data.root DIR
init_from: facebook/dinov2-small
vars: # what the `gpu` overlay enlarges
  view: [168, 224]
  teacher_patches: 768
overlays:
  quick:
    vars: {view: [112, 154]}
    data: {epoch_size: 400, max_images: 128}
model:
  class_path: MSEContrast
  # The target is the model's own output for the whole image, at a higher resolution than the student's.
  teacher:
    class_path: FrozenTeacher
    model: ${init_from}
    patches: ${vars.teacher_patches}
    bfloat16: true
    center_images: 16
  strategy: Identity
  views: each
  sampler: {class_path: OverlapSampler, stride: 16}
  projector: Centered
  optimizer: {class_path: Muon, lr: 7e-4}
  schedule: {warmup_epochs: 0.1}
  fine_tuning: {last_blocks: 3}
data:
  class_path: FolderData
  batch_size: 4
  epoch_size: 400
  monitor_size: 64
  probe_images: 64
  views:
    crop: {size: "${vars.view}", scale: [0.6, 1.0], ratio: [1.0, 1.5]}
trainer:
  devices: 1 # more devices share the batch, so the steps stay the same
  max_epochs: 2 # 200 steps, as more do not improve it
  precision: fastest
