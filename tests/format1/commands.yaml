# What each command printed, and the files that it wrote with their columns. ... stands for any value.
fit:
  command: fit -c synthetic --data.train_size=12 --data.val_size=5 --data.batch_size=4 --model.encoder.width=8 --model.encoder.heads=2
    --trainer.accelerator=cpu --wandb.mode=disabled --pictures.every_n_epochs=0 --trainer.max_epochs 1 --seed_everything
    3 --init_from stopped/synthetic --plugins my_pairs.py --model.strategy SameColumn --run_dir out --json
  json:
    train/loss: 22.308241
    val/loss: 6.010849
    pairs/alpha: 0.49329446
    pairs/mu_k1: 0.0
    pairs/k: 24.0
    pairs/bound: 0.98658892
    pairs/per_patch: 14.0
    pairs/empty_share: 0.0
    features/pcr: 0.22142857
    features/effective_rank: 3.9330156
    probe/accuracy: 0.55918367
    probe/miou: 0.27680434
    features/pool_size: 980.0
    health/spread: 0.57329
    health/position_share: 0.19061065
    health/image_share: 0.053262326
    health/collapsed_pcr: 0.19918284
    health/projection_spread: 0.59345961
    health/collapsed_loss: -0.99999905
    speed/images_per_second: '...'
    speed/data_share: '...'
    speed/epoch_seconds: '...'
    health: {}
    epoch: 0
    run_dir: '...'
  files:
    out/config.yaml: null
    out/metrics.csv: [epoch, train/loss, val/loss, pairs/alpha, pairs/mu_k1, pairs/k, pairs/bound, pairs/per_patch, pairs/empty_share,
      features/pcr, features/effective_rank, probe/accuracy, probe/miou, features/pool_size, health/collapsed_loss, health/collapsed_pcr,
      health/image_share, health/position_share, health/projection_spread, health/spread]
    out/report.html: null
validate:
  command: validate --config stopped/synthetic/config.yaml --ckpt_path stopped/synthetic/checkpoints/last.ckpt --run_dir
    out --json
  json:
    train/loss: null
    val/loss: 16.386164
    pairs/alpha: 0.1575
    pairs/mu_k1: 0.59054091
    pairs/k: 24.0
    pairs/bound: 0.76930762
    pairs/per_patch: 8.1632653
    pairs/empty_share: 0.0
    features/pcr: 0.21938776
    features/effective_rank: 3.8291049
    probe/accuracy: 0.53571429
    probe/miou: 0.25760238
    features/pool_size: 980.0
    health/spread: 0.48851768
    health/position_share: 0.18942528
    health/image_share: 0.056878598
    health/collapsed_pcr: 0.19918284
    health/projection_spread: 0.46296337
    health/collapsed_loss: -0.99999905
    health: {}
    epoch: 1
    run_dir: '...'
  files:
    out/config.yaml: null
    out/metrics.csv: [epoch, train/loss, val/loss, pairs/alpha, pairs/mu_k1, pairs/k, pairs/bound, pairs/per_patch, pairs/empty_share,
      features/pcr, features/effective_rank, probe/accuracy, probe/miou, features/pool_size, health/collapsed_loss, health/collapsed_pcr,
      health/image_share, health/position_share, health/projection_spread, health/spread]
    out/report.html: null
inspect:
  command: inspect --config stopped/synthetic/config.yaml --ckpt_path stopped/synthetic/checkpoints/last.ckpt --model.strategy
    Nearest --run_dir out --json
  json: {pairs/per_patch: 1.0, pairs/empty_share: 0.0, pairs/components: 196.0, pairs/k: 24.0, pairs/mu_k1: 1.0, pairs/alpha: 0.0,
    pairs/bound: null, notes: '...', figure: '...'}
  files: {out/inspect.png: null}
inspect sweep:
  command: inspect --config stopped/synthetic/config.yaml --sweep size=1:5:2 --run_dir out --json
  json:
    sweep: model.strategy.size
    results:
    - {value: 1, pairs/per_patch: 1.0, pairs/empty_share: 0.0, pairs/components: 196.0, pairs/k: 24.0, pairs/mu_k1: 1.0,
      pairs/alpha: 0.0, pairs/bound: null}
    - {value: 3, pairs/per_patch: 8.1632653, pairs/empty_share: 0.0, pairs/components: 1.0, pairs/k: 24.0, pairs/mu_k1: 0.59054091,
      pairs/alpha: 0.1575, pairs/bound: 0.76930762}
    - {value: 5, pairs/per_patch: 20.897959, pairs/empty_share: 0.0, pairs/components: 1.0, pairs/k: 24.0, pairs/mu_k1: 0.17601135,
      pairs/alpha: 0.26875, pairs/bound: 0.65231481}
    best: 5
    notes: '...'
    figure: '...'
  files: {out/sweep.png: null}
compare methods:
  command: 'compare --methods pixpro --config cpu --data.batch_size=4 --trainer.accelerator=cpu --trainer.devices=1 --trainer.enable_progress_bar=false
    --wandb.mode=disabled --pictures.every_n_epochs=0 --data.root=blocks --data.epoch_size=12 ''--data.probe_size=[32,
    32]'' --vars.view=48 --vars.resnet=test_resnet --vars.small_view=32 --vars.hidden=8 --vars.depth=2 --vars.vit=test_vit
    --vars.queue=16 --vars.prototypes=16 --vars.image_prototypes=16 --vars.pyramid=4 --vars.box_hidden=8 ''--model.encoder.options={channels:
    [4, 4, 4, 4], stem_width: 4}'' ''--model.optimizer=LARS(lr=1.0, reference_batch=4, weight_decay=1e-5)'' --model.projector.dim=8
    --model.terms.instance.projector.dim=8 --model.terms.instance.predictor.dim=8 --trainer.max_epochs 1 --seeds 1 --workers
    1 --run_dir out --json'
  json:
    winner: null
    recommendation: '...'
    notes: '...'
    rows:
    - strategy: untrained
      seeds: 1
      train/loss: {mean: null, std: null}
      val/loss: {mean: null, std: null}
      pairs/alpha: {mean: null, std: null}
      pairs/mu_k1: {mean: null, std: null}
      pairs/k: {mean: null, std: null}
      pairs/bound: {mean: null, std: null}
      pairs/per_patch: {mean: null, std: null}
      pairs/empty_share: {mean: null, std: null}
      features/pcr: {mean: 0.48888889, std: null}
      features/effective_rank: {mean: 5.7408875, std: null}
      probe/accuracy: {mean: 0.6875, std: null}
      probe/miou: {mean: 0.54740568, std: null}
      features/pool_size: {mean: 45.0, std: null}
      health/collapsed_loss: {mean: null, std: null}
      health/collapsed_pcr: {mean: null, std: null}
      health/image_share: {mean: null, std: null}
      health/position_share: {mean: null, std: null}
      health/projection_spread: {mean: null, std: null}
      health/spread: {mean: null, std: null}
    - strategy: pixpro
      seeds: 1
      train/loss: {mean: -1.5136246, std: null}
      val/loss: {mean: -3.5147436, std: null}
      pairs/alpha: {mean: 0.46385584, std: null}
      pairs/mu_k1: {mean: 3.53e-10, std: null}
      pairs/k: {mean: 8.0, std: null}
      pairs/bound: {mean: 0.92771168, std: null}
      pairs/per_patch: {mean: 8.4, std: null}
      pairs/empty_share: {mean: 0.0, std: null}
      features/pcr: {mean: 0.51111111, std: null}
      features/effective_rank: {mean: 2.8548672, std: null}
      probe/accuracy: {mean: 0.91875, std: null}
      probe/miou: {mean: 0.82791911, std: null}
      features/pool_size: {mean: 45.0, std: null}
      health/collapsed_loss: {mean: -4.0000005, std: null}
      health/collapsed_pcr: {mean: 0.18181818, std: null}
      health/image_share: {mean: 0.28255545, std: null}
      health/position_share: {mean: 0.12944918, std: null}
      health/projection_spread: {mean: 0.0018406407, std: null}
      health/spread: {mean: 0.26040169, std: null}
    correlations: {}
    files: '...'
  files:
    out/plugins.json: null
    out/report.html: null
    out/results.csv: [strategy, seed, train/loss, val/loss, pairs/alpha, pairs/mu_k1, pairs/k, pairs/bound, pairs/per_patch,
      pairs/empty_share, features/pcr, features/effective_rank, probe/accuracy, probe/miou, features/pool_size, health/collapsed_loss,
      health/collapsed_pcr, health/image_share, health/position_share, health/projection_spread, health/spread, error]
reproduce figure2:
  command: reproduce figure2 --run_dir out --json
  json:
    eigenvalues: [1.0, 0.80473785, 0.80473785, 0.33333333, 0.33333333, -0.13807119, -0.13807119, -0.33333333]
    closed_form: [1.0, 0.80473785, 0.80473785, 0.33333333, 0.33333333, -0.13807119, -0.13807119, -0.33333333]
    files: '...'
  files: {out/figure2.png: null}
reproduce figure3:
  command: reproduce figure3 --seeds 1 --run_dir out --json
  json:
    '25': {ones: '...', mu_2: '...', mu_5: '...', mu_12: '...', mu_25: '...'}
    '50': {ones: '...', mu_2: '...', mu_10: '...', mu_25: '...', mu_50: '...'}
    files: '...'
  files:
    out/figure3.png: null
    out/figure3_m25.csv: [ones, mu_1, mu_2, mu_3, mu_4, mu_5, mu_6, mu_7, mu_8, mu_9, mu_10, mu_11, mu_12, mu_13, mu_14,
      mu_15, mu_16, mu_17, mu_18, mu_19, mu_20, mu_21, mu_22, mu_23, mu_24, mu_25]
    out/figure3_m50.csv: [ones, mu_1, mu_2, mu_3, mu_4, mu_5, mu_6, mu_7, mu_8, mu_9, mu_10, mu_11, mu_12, mu_13, mu_14,
      mu_15, mu_16, mu_17, mu_18, mu_19, mu_20, mu_21, mu_22, mu_23, mu_24, mu_25, mu_26, mu_27, mu_28, mu_29, mu_30,
      mu_31, mu_32, mu_33, mu_34, mu_35, mu_36, mu_37, mu_38, mu_39, mu_40, mu_41, mu_42, mu_43, mu_44, mu_45, mu_46,
      mu_47, mu_48, mu_49, mu_50]
reproduce theorem:
  command: reproduce theorem --run_dir out --json
  json:
    results:
    - {window: 3, alpha: 0.14844291, gamma_k1: 0.81050074, bound: 1.5666858, probe_error: 0.098615917}
    - {window: 5, alpha: 0.2436214, gamma_k1: 0.63040351, bound: 1.3183102, probe_error: 0.099451303}
    - {window: 7, alpha: 0.33452932, gamma_k1: 0.37208826, bound: 1.0655298, probe_error: 0.056712963}
    - {window: 9, alpha: 0.40612087, gamma_k1: 0.16543412, bound: 0.97325059, probe_error: 0.079932851}
    - {window: 11, alpha: 0.46255286, gamma_k1: 0.096033829, bound: 1.0233853, probe_error: 0.25394079}
    files: '...'
  files:
    out/theorem.csv: [window, alpha, gamma_k1, bound, probe_error]
score:
  command: score stopped/pixpro --teacher --checkpoint best --plugins my_pairs.py --data.root blocks --data.monitor_size
    4 --data.seed 1 --features.max_patches 128 --size 48 --stride 8 --json
  json: {features/pcr: 0.84325026, features/pool_size: 108.0, features/effective_rank: 1.8837546, val/loss: -2.6301079,
    val/backbone/loss: -2.6301079, model: '...', loss_on: '...', images: 4, size: 48, stride: 8}
  files: {}
export:
  command: export stopped/pixpro --teacher --checkpoint best --plugins my_pairs.py --format timm --out out --json
  json:
    format_version: 1
    format: timm
    dclfw: '...'
    source: '...'
    network: teacher
    fingerprint: 7deab6e1afac3e8f
    architecture: test_resnet
    options:
      channels: [4, 4, 4, 4]
      stem_width: 4
    stride: 16
    untrained: [layer4]
    left_out: []
    input:
      channel_order: RGB
      range: [0, 1]
      mean: [0.5, 0.5, 0.5]
      std: [0.5, 0.5, 0.5]
      standardized_by: the caller
      size: null
    files: '...'
    difference: '...'
    usage: timm.create_model('local-dir:out', pretrained=True)
  files: {out/config.json: null, out/dclfw_timm.json: null, out/model.safetensors: null}
evaluate linear:
  command: evaluate stopped/pixpro --teacher --checkpoint best --task linear --split val --data.root blocks --data.probe_size
    '[64, 80]' --data.ignore_index 255 --data.batch_size 4 --data.num_workers 0 --trainer.accelerator cpu --trainer.devices
    1 --run_dir out --json
  json:
    task: linear
    model: '...'
    split: val
    train_images: 12
    images: 5
    probe/accuracy: 0.909375
    probe/miou: 0.84488903
    probe/patches: 240
    classes:
    - {index: 0, name: '0', iou: 0.89728097, accuracy: 0.928125, pixels: 320}
    - {index: 1, name: '1', iou: 0.82329317, accuracy: 0.9609375, pixels: 640}
    - {index: 2, name: '2', iou: 0.81409295, accuracy: 0.8484375, pixels: 640}
    run_dir: '...'
  files:
    out/linear_classes.csv: [index, name, iou, accuracy, pixels]
    out/linear_config.yaml: null
    out/linear_predictions.png: null
    out/linear_results.json: null
evaluate knn:
  command: evaluate stopped/pixpro --task knn --knn.neighbors 3 --data.root blocks --data.probe_size '[64, 80]' --trainer.accelerator
    cpu --trainer.devices 1 --run_dir out --json
  json:
    task: knn
    model: '...'
    split: val
    train_images: 12
    images: 5
    probe/accuracy: 0.88693548
    probe/miou: 0.7807979
    probe/patches: 480
    classes:
    - {index: 0, name: '0', iou: 0.70541926, accuracy: 0.77681452, pixels: 4960}
    - {index: 1, name: '1', iou: 0.78292706, accuracy: 0.8515121, pixels: 9920}
    - {index: 2, name: '2', iou: 0.85404739, accuracy: 0.97741935, pixels: 9920}
    run_dir: '...'
  files:
    out/knn_classes.csv: [index, name, iou, accuracy, pixels]
    out/knn_config.yaml: null
    out/knn_predictions.png: null
    out/knn_results.json: null
evaluate detection:
  command: evaluate stopped/pixpro --task detection --config cpu --data.root boxes --detection.train_sizes '[64]' --detection.test_size
    64 --detection.width 16 --detection.head_width 32 --detection.regions 8 --detection.precise_bn_steps 1 --trainer.max_steps
    1 --trainer.accelerator cpu --trainer.devices 1 --run_dir out --json
  json:
    task: detection
    model: '...'
    split: val
    train_images: 4
    images: 3
    detection/box_ap: '...'
    detection/box_ap50: '...'
    detection/box_ap75: '...'
    detection/box_ap_small: '...'
    detection/box_ap_medium: '...'
    detection/box_ap_large: '...'
    detection/mask_ap: '...'
    detection/mask_ap50: '...'
    detection/mask_ap75: '...'
    detection/mask_ap_small: '...'
    detection/mask_ap_medium: '...'
    detection/mask_ap_large: '...'
    train/loss: '...'
    classes:
    - {index: 1, name: red, box_ap: '...', box_ap50: '...', mask_ap: '...', mask_ap50: '...', objects: 3}
    - {index: 2, name: blue, box_ap: '...', box_ap50: '...', mask_ap: '...', mask_ap50: '...', objects: 3}
    run_dir: '...'
  files:
    out/detection_classes.csv: [index, name, box_ap, box_ap50, mask_ap, mask_ap50, objects]
    out/detection_config.yaml: null
    out/detection_predictions.png: null
    out/detection_results.json: null
    out/detector.pt: null
