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
  max_epochs: 200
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
  class_path: dclfw.InfoNCEContrast
  init_args:
    encoder:
      class_path: dclfw.Encoder
      init_args:
        name: resnet50
        pretrained: false
        stride: 32
        mean: null
        std: null
        options: null
        pyramid: null
    negatives: queue
    temperature: 0.2
    queue_size: 65536
    queue_patches: null
    strategy:
      class_path: dclfw.Nearest
    sampler: null
    projector:
      class_path: dclfw.MLP
      init_args:
        dim: 128
        hidden:
        - 2048
        norm: none
        activation: relu
        final_norm: false
    predictor: null
    views:
    - - 0
      - 1
    weight: 0.5
    pool: null
    terms:
      image:
        class_path: dclfw.Term
        init_args:
          loss:
            class_path: dclfw.InfoNCELoss
            init_args:
              negatives: queue
              temperature: 0.2
              queue_size: 65536
              queue_patches: null
          strategy: null
          sampler:
            class_path: dclfw.PooledSampler
            init_args:
              level: -1
          projector:
            class_path: dclfw.MLP
            init_args:
              dim: 128
              hidden:
              - 2048
              norm: none
              activation: relu
              final_norm: false
          predictor: null
          views:
          - - 0
            - 1
          weight: 0.5
          pool: null
          share_projector: false
    teacher:
      class_path: dclfw.Teacher
      init_args:
        momentum: 0.999
        final_momentum: null
    optimizer:
      class_path: dclfw.SGD
      init_args:
        lr: 0.03
        momentum: 0.9
        weight_decay: 0.0001
        final_weight_decay: null
        reference_batch: 256
        decay_vectors: true
        clip_per_tensor: null
    schedule: null
data:
  class_path: dclfw.FolderData
  init_args:
    root: null
    ignore_index: 255
    monitor_root: null
    color_map: null
    channels: 3
    batch_size: 32
    num_workers: 8
    views:
      crop:
        class_path: dclfw.Crop
        init_args:
          size: 224
          scale:
          - 0.2
          - 1.0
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
              brightness: 0.4
              contrast: 0.4
              saturation: 0.4
              hue: 0.1
              gray: 0.2
              blur: 0.5
              sigma:
              - 0.1
              - 2.0
              solarize: 0.0
          count: 2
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
