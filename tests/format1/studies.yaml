# The commands that wrote comparison/ and table1/, and their results once finished.
compare:
  command: compare --config=synthetic --data.train_size=12 --data.val_size=5 --data.batch_size=4 --model.encoder.width=8
    --model.encoder.heads=2 --trainer.accelerator=cpu --wandb.mode=disabled --pictures.every_n_epochs=0 --trainer.max_epochs=1
    --strategies Identity 'Neighborhood(size=5)' --seeds=1 --workers=1 --run_dir=comparison --json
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
      features/pcr: {mean: 0.22040816, std: null}
      features/effective_rank: {mean: 3.5449628, std: null}
      probe/accuracy: {mean: 0.53979592, std: null}
      probe/miou: {mean: 0.25254399, std: null}
      features/pool_size: {mean: 980.0, std: null}
      health/collapsed_loss: {mean: null, std: null}
      health/collapsed_pcr: {mean: null, std: null}
      health/image_share: {mean: null, std: null}
      health/position_share: {mean: null, std: null}
      health/projection_spread: {mean: null, std: null}
      health/spread: {mean: null, std: null}
    - strategy: Identity
      seeds: 1
      train/loss: {mean: 70.100286, std: null}
      val/loss: {mean: 23.447216, std: null}
      pairs/alpha: {mean: 0.0, std: null}
      pairs/mu_k1: {mean: 1.0, std: null}
      pairs/k: {mean: 24.0, std: null}
      pairs/bound: {mean: null, std: null}
      pairs/per_patch: {mean: 1.0, std: null}
      pairs/empty_share: {mean: 0.0, std: null}
      features/pcr: {mean: 0.22346939, std: null}
      features/effective_rank: {mean: 3.7542269, std: null}
      probe/accuracy: {mean: 0.53673469, std: null}
      probe/miou: {mean: 0.25565363, std: null}
      features/pool_size: {mean: 980.0, std: null}
      health/collapsed_loss: {mean: -0.99999881, std: null}
      health/collapsed_pcr: {mean: 0.19918284, std: null}
      health/image_share: {mean: 0.059574689, std: null}
      health/position_share: {mean: 0.18864519, std: null}
      health/projection_spread: {mean: 0.40185767, std: null}
      health/spread: {mean: 0.45714923, std: null}
    - strategy: Neighborhood(size=5)
      seeds: 1
      train/loss: {mean: 75.023618, std: null}
      val/loss: {mean: 28.485432, std: null}
      pairs/alpha: {mean: 0.26875, std: null}
      pairs/mu_k1: {mean: 0.17601135, std: null}
      pairs/k: {mean: 24.0, std: null}
      pairs/bound: {mean: 0.65231481, std: null}
      pairs/per_patch: {mean: 20.897959, std: null}
      pairs/empty_share: {mean: 0.0, std: null}
      features/pcr: {mean: 0.22346939, std: null}
      features/effective_rank: {mean: 3.7508171, std: null}
      probe/accuracy: {mean: 0.53469388, std: null}
      probe/miou: {mean: 0.25217234, std: null}
      features/pool_size: {mean: 980.0, std: null}
      health/collapsed_loss: {mean: -0.99999928, std: null}
      health/collapsed_pcr: {mean: 0.19918284, std: null}
      health/image_share: {mean: 0.059592243, std: null}
      health/position_share: {mean: 0.18860373, std: null}
      health/projection_spread: {mean: 0.39712301, std: null}
      health/spread: {mean: 0.45349961, std: null}
    correlations: {}
    files: '...'
  columns: [strategy, seed, train/loss, val/loss, pairs/alpha, pairs/mu_k1, pairs/k, pairs/bound, pairs/per_patch, pairs/empty_share,
    features/pcr, features/effective_rank, probe/accuracy, probe/miou, features/pool_size, health/collapsed_loss, health/collapsed_pcr,
    health/image_share, health/position_share, health/projection_spread, health/spread, error]
table1:
  command: reproduce table1 --data.train_size=12 --data.val_size=5 --data.batch_size=4 --model.encoder.width=8 --model.encoder.heads=2
    --trainer.max_epochs=1 --seeds=1 --workers=1 --run_dir=table1 --json
  json:
    seeds: 1
    rows:
    - encoder: plain
      row: raw pixels
      probe/accuracy:
        '0.05': {mean: 0.97040816, std: null}
        '0.2': {mean: 0.72857143, std: null}
        '0.5': {mean: 0.54285714, std: null}
      pairs/alpha: null
      pairs/mu_k1: null
      pairs/bound: null
    - encoder: plain
      row: untrained
      probe/accuracy:
        '0.05': {mean: 0.70102041, std: null}
        '0.2': {mean: 0.67040816, std: null}
        '0.5': {mean: 0.54897959, std: null}
      pairs/alpha: null
      pairs/mu_k1: null
      pairs/bound: null
    - encoder: plain
      row: supervised
      probe/accuracy:
        '0.05': {mean: 0.70204082, std: null}
        '0.2': {mean: 0.66632653, std: null}
        '0.5': {mean: 0.53673469, std: null}
      pairs/alpha: null
      pairs/mu_k1: null
      pairs/bound: null
    - encoder: plain
      row: window 1
      probe/accuracy:
        '0.05': {mean: 0.70714286, std: null}
        '0.2': {mean: 0.67244898, std: null}
        '0.5': {mean: 0.54693878, std: null}
      pairs/alpha: 0.0
      pairs/mu_k1: 1.0
      pairs/bound: null
    - encoder: plain
      row: window 3
      probe/accuracy:
        '0.05': {mean: 0.70816327, std: null}
        '0.2': {mean: 0.67346939, std: null}
        '0.5': {mean: 0.54591837, std: null}
      pairs/alpha: 0.1575
      pairs/mu_k1: 0.59054091
      pairs/bound: 0.76930762
    - encoder: plain
      row: window 5
      probe/accuracy:
        '0.05': {mean: 0.70918367, std: null}
        '0.2': {mean: 0.67346939, std: null}
        '0.5': {mean: 0.54591837, std: null}
      pairs/alpha: 0.26875
      pairs/mu_k1: 0.17601135
      pairs/bound: 0.65231481
    - encoder: plain
      row: window 27
      probe/accuracy:
        '0.05': {mean: 0.71122449, std: null}
        '0.2': {mean: 0.67346939, std: null}
        '0.5': {mean: 0.54591837, std: null}
      pairs/alpha: 0.7091212
      pairs/mu_k1: 0.0
      pairs/bound: 1.4182424
    - encoder: locality
      row: raw pixels
      probe/accuracy:
        '0.05': {mean: 0.97040816, std: null}
        '0.2': {mean: 0.72857143, std: null}
        '0.5': {mean: 0.54285714, std: null}
      pairs/alpha: null
      pairs/mu_k1: null
      pairs/bound: null
    - encoder: locality
      row: untrained
      probe/accuracy:
        '0.05': {mean: 0.69489796, std: null}
        '0.2': {mean: 0.6622449, std: null}
        '0.5': {mean: 0.53979592, std: null}
      pairs/alpha: null
      pairs/mu_k1: null
      pairs/bound: null
    - encoder: locality
      row: supervised
      probe/accuracy:
        '0.05': {mean: 0.73163265, std: null}
        '0.2': {mean: 0.69795918, std: null}
        '0.5': {mean: 0.56530612, std: null}
      pairs/alpha: null
      pairs/mu_k1: null
      pairs/bound: null
    - encoder: locality
      row: window 1
      probe/accuracy:
        '0.05': {mean: 0.7255102, std: null}
        '0.2': {mean: 0.6755102, std: null}
        '0.5': {mean: 0.53673469, std: null}
      pairs/alpha: 0.0
      pairs/mu_k1: 1.0
      pairs/bound: null
    - encoder: locality
      row: window 3
      probe/accuracy:
        '0.05': {mean: 0.7244898, std: null}
        '0.2': {mean: 0.6755102, std: null}
        '0.5': {mean: 0.53571429, std: null}
      pairs/alpha: 0.1575
      pairs/mu_k1: 0.59054091
      pairs/bound: 0.76930762
    - encoder: locality
      row: window 5
      probe/accuracy:
        '0.05': {mean: 0.7255102, std: null}
        '0.2': {mean: 0.6755102, std: null}
        '0.5': {mean: 0.53469388, std: null}
      pairs/alpha: 0.26875
      pairs/mu_k1: 0.17601135
      pairs/bound: 0.65231481
    - encoder: locality
      row: window 27
      probe/accuracy:
        '0.05': {mean: 0.7244898, std: null}
        '0.2': {mean: 0.6744898, std: null}
        '0.5': {mean: 0.53673469, std: null}
      pairs/alpha: 0.7091212
      pairs/mu_k1: 0.0
      pairs/bound: 1.4182424
    files: '...'
  columns: [encoder, row, noise, seed, probe/accuracy, probe/miou, pairs/alpha, pairs/mu_k1, pairs/bound, features/pcr]
