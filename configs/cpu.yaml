# An overlay that shrinks any recipe to a laptop's size: --config methods/NAME --config cpu
overlay: cpu # so what a recipe has under overlays.cpu follows
vars:
  resnet: resnet18
  stride: 16
  vit: vit_tiny_patch16_224
  depth: 4
  view: 96
  small_view: 48
  small_views: 2
  hidden: 512
  local_hidden: 128
  pyramid: 32
  box_hidden: 256
  search_side: 256
  queue: 512
  prototypes: 512
  image_prototypes: 512
  momentum: 0.99 # with a quicker teacher, terms collapse
  teacher_temperature: 0.01 # at the published values, a short run drifts to uniform targets
  final_teacher_temperature: null
model:
  optimizer: # LARS and SGD hardly move in so few steps
    class_path: AdamW
    lr: 2e-3
    reference_batch: null
    weight_decay: 0.05
    final_weight_decay: null
  schedule: {warmup_epochs: 0.4}
data:
  batch_size: 16
  num_workers: 0
  epoch_size: 640
  monitor_size: 128
trainer:
  devices: 1 # more devices share the batch, so the steps stay the same
  max_epochs: 4
