# iBOT: ViT-S/16, ImageNet, 800 epochs
# Published: 77.9 under a linear probe on ImageNet. As in the original, the prototypes' gains and the extra tokens
# have weight decay, frozen prototypes get none, and the position table is resized without antialiasing. Warm-ups
# within the loss and the head are shares of the run. Its bound of 0 means nothing: mu_{k+1} is below 1 only because
# some images have no more than k masked patches.
vars: # what the `cpu` overlay shrinks
  vit: vit_small_patch16_224
  depth: 12
  view: 224
  small_view: 96
  small_views: 10
  hidden: 2048
  prototypes: 8192
  momentum: 0.996
  teacher_temperature: 0.04
  final_teacher_temperature: 0.07
  head_norm: none
overlays:
  cpu: # with AdamW, or with no BatchNorm in the heads, so short a run stays near collapse
    vars: {momentum: 0.95, teacher_temperature: 0.04, head_norm: batch}
    model:
      optimizer:
        class_path: Muon
        lr: 7.5e-3
        weight_decay: 0.05
        decay_also: &matrices ["*.mask_token", "*.aggregator.token", "*.gain"] # as the originals store them
      schedule: {warmup_epochs: 0.2}
    data: {epoch_size: 1280} # twice the others' steps
model:
  class_path: DenseContrast
  encoder:
    class_path: MaskedViT
    name: ${vars.vit}
    antialias: false
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
    options: {depth: "${vars.depth}", img_size: "${vars.view}", drop_path_rate: 0.1}
  strategy: Identity
  sampler: MaskedSampler
  views: [[0, 0], [1, 1]]
  loss:
    class_path: DistillationLoss
    teacher_temperature: ${vars.teacher_temperature}
    final_teacher_temperature: ${vars.final_teacher_temperature}
    warmup: 0.0375 # 30 epochs
  projector:
    class_path: Prototypes
    count: ${vars.prototypes}
    hidden: ["${vars.hidden}", "${vars.hidden}"]
    norm: ${vars.head_norm}
    train_gain: true
    freeze: 0.00125 # 1 epoch
    freeze_fully: true
  terms:
    image:
      sampler: PooledSampler
      views: multicrop
      loss: ${model.loss}
      share_projector: true
  teacher:
    momentum: ${vars.momentum}
  optimizer:
    class_path: AdamW
    lr: 5e-4
    reference_batch: 256
    weight_decay: 0.04
    final_weight_decay: 0.4
    clip_per_tensor: 3
    decay_also: *matrices
  schedule: {warmup_epochs: 10, start_factor: 0, final_lr: 1e-6}
data:
  class_path: FolderData
  batch_size: 128 # 1024 on 8 devices
  num_workers: 8
  views:
    first: &global
      size: ${vars.view}
      scale: [0.25, 1]
      interpolation: bicubic
      color: {blur: 1.0}
      mask: BlockMask
    second: {<<: *global, color: {blur: 0.1, solarize: 0.2}}
    small:
      count: ${vars.small_views}
      size: ${vars.small_view}
      scale: [0.05, 0.25]
      interpolation: bicubic
      color: {blur: 0.5}
trainer:
  max_epochs: 800
  precision: auto
