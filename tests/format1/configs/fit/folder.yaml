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
  max_epochs: 6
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
  sync_batchnorm: true
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: dclfw.SpectralContrast
  init_args:
    encoder:
      class_path: dclfw.Encoder
      init_args:
        name: resnet18
        pretrained: false
        stride: 16
        mean: null
        std: null
        options: null
        pyramid: null
    negatives: batch
    mu: 30.0
    normalize: sphere
    exclude_positives: false
    strategy:
      class_path: dclfw.Distance
      init_args:
        threshold: 0.7
    sampler: null
    projector:
      class_path: dclfw.MLP
      init_args:
        dim: 128
        hidden:
        - 512
        norm: batch
        activation: relu
        final_norm: false
    predictor: null
    views: null
    weight: 1.0
    pool: null
    terms: null
    teacher: null
    optimizer:
      class_path: dclfw.Muon
      init_args:
        lr: 0.015
        momentum: 0.9
        weight_decay: 0.05
        final_weight_decay: null
        reference_batch: null
        decay_vectors: false
        clip_per_tensor: null
    schedule:
      class_path: dclfw.Schedule
      init_args:
        warmup_epochs: 0.3
        start_factor: 0.01
        final_lr: 0.0
data:
  class_path: dclfw.FolderData
  init_args:
    root: null
    ignore_index: 255
    monitor_root: null
    color_map: null
    channels: 3
    batch_size: 16
    num_workers: 0
    views:
      crop:
        class_path: dclfw.Crop
        init_args:
          size: 64
          scale:
          - 0.05
          - 0.2
          ratio:
          - 0.75
          - 1.3333333333333333
          flip: 0.5
          min_overlap: 0.5
          interpolation: bilinear
          color:
            class_path: dclfw.Color
            init_args:
              jitter: 0.8
              brightness: 0.2
              contrast: 0.2
              saturation: 0.1
              hue: 0.05
              gray: 0.0
              blur: 0.0
              sigma:
              - 0.1
              - 2.0
              solarize: 0.0
          count: 2
          mask: null
    epoch_size: 2560
    monitor_size: 128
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
  every_n_epochs: 3
pictures:
  every_n_epochs: 5
