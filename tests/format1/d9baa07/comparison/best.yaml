format: 1
seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: auto
  num_nodes: 1
  precision: null
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: 1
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
  class_path: dclfw.SpectralContrast
  init_args:
    encoder:
      class_path: dclfw.PixelViT
      init_args:
        locality: true
        size: 14
        width: 8
        heads: 2
        mean: null
        std: null
        options: null
    negatives: image
    mu: 1.0
    normalize: none
    exclude_positives: false
    strategy:
      class_path: dclfw.Identity
    sampler: null
    projector:
      class_path: dclfw.MLP
      init_args:
        dim: 24
        hidden: []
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
      class_path: dclfw.AdamW
      init_args:
        lr: 0.01
        betas:
        - 0.9
        - 0.999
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
        warmup_epochs: 0.5
        start_factor: 0.01
        final_lr: 0.0
    fine_tuning: null
data:
  class_path: dclfw.SyntheticData
  init_args:
    noise: 0.5
    train_size: 12
    val_size: 5
    size: 14
    objects: 4
    channels: 3
    sigma:
    - 2.0
    - 4.0
    background: 0.007
    color_width: null
    views: null
    probe_images: 256
    probe_size: null
    batch_size: 4
    num_workers: 0
    epoch_size: null
    monitor_size: 256
    monitor_batch_size: 32
    seed: 0
    regions: null
    max_unreadable: 0.05
    reduced_decoding: true
    partner: null
    max_images: null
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
