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
  max_epochs: 2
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
  enable_progress_bar: false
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
  class_path: dclfw.MSEContrast
  init_args:
    encoder:
      class_path: dclfw.Encoder
      init_args:
        name: test_resnet
        pretrained: false
        stride: null
        mean: null
        std: null
        options:
          channels:
          - 4
          - 4
          - 4
          - 4
          stem_width: 4
        pyramid: null
        zero_init_last: true
    strategy:
      class_path: dclfw.Identity
    sampler:
      class_path: dclfw.OverlapSampler
      init_args:
        size: 2
        level: -1
        stride: 16
    projector:
      class_path: dclfw.MLP
      init_args:
        dim: null
        hidden: []
        norm: batch
        activation: relu
        final_norm: false
    predictor: null
    views: each
    weight: 1.0
    pool: null
    terms:
      last:
        class_path: dclfw.Term
        init_args:
          loss:
            class_path: dclfw.MSELoss
          strategy: null
          sampler: null
          projector:
            class_path: dclfw.MLP
            init_args:
              dim: null
              hidden: []
              norm: batch
              activation: relu
              final_norm: false
          predictor: null
          views: each
          weight: 0.25
          pool: null
          share_projector: false
    teacher:
      class_path: dclfw.FrozenTeacher
      init_args:
        model: exports/timm_resnet
        patches: 12
        center: true
        cache_gb: 4.0
        identity: null
        whiten: 0.25
        bfloat16: false
    optimizer:
      class_path: dclfw.Muon
      init_args:
        lr: 0.01
        momentum: 0.9
        widest: 256
        wide_rate: 0.1
        weight_decay: 0.05
        final_weight_decay: null
        reference_batch: null
        decay_vectors: false
        clip_per_tensor: null
        groups: null
        decay_also: null
    schedule:
      class_path: dclfw.Schedule
      init_args:
        warmup_epochs: 0.1
        start_factor: 0.01
        final_lr: 0.0
    fine_tuning:
      class_path: dclfw.FineTuning
      init_args:
        last_blocks: null
        rate: 1.0
        layer_decay: 1.0
        freeze_batchnorm: true
        head_warmup: 0.0
        lora_rank: null
data:
  class_path: dclfw.FolderData
  init_args:
    root: blocks
    ignore_index: 255
    monitor_root: null
    color_map: null
    channels: 3
    hold_out: name
    value_range: null
    nodata: null
    rgb_bands: null
    train_images: null
    train_masks: null
    val_images: null
    val_masks: null
    test_images: null
    test_masks: null
    video_fps: 2.0
    maps: null
    batch_size: 4
    num_workers: 0
    views:
      crop:
        class_path: dclfw.Crop
        init_args:
          size: 32
          scale:
          - 0.18
          - 0.6
          ratio:
          - 0.75
          - 1.3333333333333333
          flip: 0.5
          min_overlap: 0.0
          interpolation: bilinear
          color:
            class_path: dclfw.Color
            init_args:
              jitter: 0.8
              brightness: 0.2
              contrast: 0.2
              saturation: 0.1
              hue: 0.025
              gray: 0.0
              blur: 0.0
              sigma:
              - 0.1
              - 2.0
              solarize: 0.0
          count: 1
          mask: null
    epoch_size: 12
    monitor_size: 64
    monitor_batch_size: 32
    probe_images: 64
    probe_size:
    - 32
    - 32
    seed: 0
    regions: null
    max_unreadable: 0.05
    reduced_decoding: true
    partner: null
    max_images: 8
init_from: null
checkpoint_minutes: 30.0
compile: false
plugins: []
wandb:
  mode: disabled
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
  every_n_epochs: 0
