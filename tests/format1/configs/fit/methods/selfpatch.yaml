format: 1
seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: auto
  num_nodes: 1
  precision: 32-true
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: 300
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: null
  log_every_n_steps: 10
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: dclfw.DenseContrast
  init_args:
    encoder:
      class_path: dclfw.AggregatingViT
      init_args:
        name: vit_small_patch16_224
        heads: null
        options:
          depth: 12
          img_size: 224
          drop_path_rate: 0.1
        pretrained: false
        stride: null
        mean:
        - 0.485
        - 0.456
        - 0.406
        std:
        - 0.229
        - 0.224
        - 0.225
        pyramid: null
    loss:
      class_path: dclfw.DistillationLoss
      init_args:
        student_temperature: 0.1
        teacher_temperature: 0.04
        final_teacher_temperature: null
        warmup: 0.0375
        center_momentum: 0.9
    strategy:
      class_path: dclfw.TopK
      init_args:
        k: 4
        within:
          class_path: dclfw.Neighborhood
          init_args:
            size: 3
            circular: true
        include_self: false
    sampler:
      class_path: dclfw.GridSampler
      init_args:
        level: -1
    projector:
      class_path: dclfw.Prototypes
      init_args:
        count: 4096
        hidden:
        - 2048
        - 2048
        bottleneck: 256
        train_gain: false
        freeze: 0.0033
    predictor: null
    views: each
    weight: 0.1
    pool: positives
    terms:
      image:
        class_path: dclfw.Term
        init_args:
          loss:
            class_path: dclfw.DistillationLoss
            init_args:
              student_temperature: 0.1
              teacher_temperature: 0.04
              final_teacher_temperature: null
              warmup: 0.0375
              center_momentum: 0.9
          strategy: null
          sampler:
            class_path: dclfw.PooledSampler
            init_args:
              level: -1
          projector:
            class_path: dclfw.Prototypes
            init_args:
              count: 65536
              hidden:
              - 2048
              - 2048
              bottleneck: 256
              train_gain: false
              freeze: 0.0033
          predictor: null
          views: multicrop
          weight: 1.0
          pool: null
          share_projector: false
    teacher:
      class_path: dclfw.Teacher
      init_args:
        momentum: 0.996
        final_momentum: 1.0
    optimizer:
      class_path: dclfw.AdamW
      init_args:
        lr: 0.0005
        betas:
        - 0.9
        - 0.999
        weight_decay: 0.04
        final_weight_decay: 0.4
        reference_batch: 256
        decay_vectors: false
        clip_per_tensor: 3.0
    schedule:
      class_path: dclfw.Schedule
      init_args:
        warmup_epochs: 10.0
        start_factor: 0.0
        final_lr: 1.0e-06
data:
  class_path: dclfw.FolderData
  init_args:
    root: null
    ignore_index: 255
    monitor_root: null
    color_map: null
    channels: 3
    batch_size: 128
    num_workers: 8
    views:
      first:
        class_path: dclfw.Crop
        init_args:
          size: 224
          scale:
          - 0.25
          - 1.0
          ratio:
          - 0.75
          - 1.3333333333333333
          flip: 0.5
          min_overlap: 0.0
          interpolation: bicubic
          color:
            class_path: dclfw.Color
            init_args:
              jitter: 0.8
              brightness: 0.4
              contrast: 0.4
              saturation: 0.2
              hue: 0.1
              gray: 0.2
              blur: 1.0
              sigma:
              - 0.1
              - 2.0
              solarize: 0.0
          count: 1
          mask: null
      second:
        class_path: dclfw.Crop
        init_args:
          size: 224
          scale:
          - 0.25
          - 1.0
          ratio:
          - 0.75
          - 1.3333333333333333
          flip: 0.5
          min_overlap: 0.0
          interpolation: bicubic
          color:
            class_path: dclfw.Color
            init_args:
              jitter: 0.8
              brightness: 0.4
              contrast: 0.4
              saturation: 0.2
              hue: 0.1
              gray: 0.2
              blur: 0.1
              sigma:
              - 0.1
              - 2.0
              solarize: 0.2
          count: 1
          mask: null
      small:
        class_path: dclfw.Crop
        init_args:
          size: 96
          scale:
          - 0.05
          - 0.25
          ratio:
          - 0.75
          - 1.3333333333333333
          flip: 0.5
          min_overlap: 0.0
          interpolation: bicubic
          color:
            class_path: dclfw.Color
            init_args:
              jitter: 0.8
              brightness: 0.4
              contrast: 0.4
              saturation: 0.2
              hue: 0.1
              gray: 0.2
              blur: 0.5
              sigma:
              - 0.1
              - 2.0
              solarize: 0.0
          count: 8
          mask: null
    epoch_size: null
    monitor_size: 256
    monitor_batch_size: 32
    probe_images: 128
    probe_size:
    - 192
    - 256
    seed: 0
    regions: null
    max_unreadable: 0.05
    reduced_decoding: true
init_from: null
checkpoint_minutes: 30.0
compile: false
plugins: []
wandb:
  mode: auto
  project: dclfw
  entity: null
  name: null
  group: null
pairs:
  k: null
  reference: null
  clusters: 16
features:
  layer: null
  max_patches: 16384
probe:
  every_n_epochs: 1
pictures:
  every_n_epochs: 5
