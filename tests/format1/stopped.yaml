# Runs that SIGTERM stopped after 4 of 6 steps, and how each ended when it was left alone.
synthetic:
  command: fit --config=synthetic --data.train_size=12 --data.val_size=5 --data.batch_size=4 --model.encoder.width=8 --model.encoder.heads=2
    --trainer.accelerator=cpu --wandb.mode=disabled --pictures.every_n_epochs=0 --trainer.max_epochs=2
  remaining_losses: [15.686416, 11.735644]
  metrics: {epoch: 1.0, train/loss: 18.368324, val/loss: 11.378135, pairs/alpha: 0.1575, pairs/mu_k1: 0.59054091, pairs/k: 24.0,
    pairs/bound: 0.76930762, pairs/per_patch: 8.1632653, pairs/empty_share: 0.0, features/pcr: 0.21530612, features/effective_rank: 3.8734742,
    probe/accuracy: 0.5377551, probe/miou: 0.25877307, features/pool_size: 980.0, health/collapsed_loss: -0.99999905,
    health/collapsed_pcr: 0.19918284, health/image_share: 0.054972287, health/position_share: 0.18995737, health/projection_spread: 0.50617218,
    health/spread: 0.50991363}
pixpro:
  command: 'fit --config=methods/pixpro --config=cpu --data.batch_size=4 --trainer.max_epochs=2 --trainer.accelerator=cpu
    --trainer.devices=1 --trainer.enable_progress_bar=false --wandb.mode=disabled --pictures.every_n_epochs=0 --data.root=blocks
    --data.epoch_size=12 ''--data.probe_size=[32, 32]'' --vars.view=48 --vars.resnet=test_resnet --vars.small_view=32
    --vars.hidden=8 --vars.depth=2 --vars.vit=test_vit --vars.queue=16 --vars.prototypes=16 --vars.image_prototypes=16
    --vars.pyramid=4 --vars.box_hidden=8 ''--model.encoder.options={channels: [4, 4, 4, 4], stem_width: 4}'' ''--model.optimizer=LARS(lr=1.0,
    reference_batch=4, weight_decay=1e-5)'' --model.projector.dim=8 --model.terms.instance.projector.dim=8 --model.terms.instance.predictor.dim=8'
  remaining_losses: [-3.1586804, -3.1240139]
  metrics: {epoch: 1.0, train/loss: -3.1244458, val/loss: -3.7075467, pairs/alpha: 0.46376224, pairs/mu_k1: 3.35e-10,
    pairs/k: 8.0, pairs/bound: 0.92752449, pairs/per_patch: 8.4, pairs/empty_share: 0.0, features/pcr: 0.33333333, features/effective_rank: 4.6264153,
    probe/accuracy: 0.75625, probe/miou: 0.59484026, features/pool_size: 45.0, health/collapsed_loss: -4.0000005, health/collapsed_pcr: 0.18181818,
    health/image_share: 0.1675205, health/position_share: 0.10904629, health/projection_spread: 0.013736568, health/spread: 0.43430434}
selfpatch:
  command: fit --config=methods/selfpatch --config=cpu --data.batch_size=4 --trainer.max_epochs=2 --trainer.accelerator=cpu
    --trainer.devices=1 --trainer.enable_progress_bar=false --wandb.mode=disabled --pictures.every_n_epochs=0 --data.root=blocks
    --data.epoch_size=12 '--data.probe_size=[32, 32]' --vars.view=48 --vars.resnet=test_resnet --vars.small_view=16 --vars.hidden=8
    --vars.depth=1 --vars.vit=test_vit --vars.queue=16 --vars.prototypes=16 --vars.image_prototypes=16 --vars.pyramid=4
    --vars.box_hidden=8 --model.encoder.options.embed_dim=8 --model.encoder.options.patch_size=8 --model.projector.bottleneck=8
    --model.terms.image.projector.bottleneck=8
  remaining_losses: [0.13624763, 0.10902428]
  metrics: {epoch: 1.0, train/loss: 0.1321541, val/loss: 0.12719522, pairs/alpha: 0.018055556, pairs/mu_k1: -0.075703183,
    pairs/k: 16.0, pairs/bound: 0.033569772, pairs/per_patch: 4.0, pairs/empty_share: 0.0, features/pcr: 0.97777778, features/effective_rank: 4.0312541,
    probe/accuracy: 0.996875, probe/miou: 0.99220769, features/pool_size: 180.0, health/collapsed_loss: 3.0498478, health/collapsed_pcr: 0.19553073,
    health/image_share: 0.27148994, health/position_share: 0.078697345, health/projection_spread: 0.015626082, health/spread: 0.80681357,
    pairs/image/alpha: 0.4, pairs/image/empty_share: 0.0, pairs/image/k: 1.0, pairs/image/per_patch: 1.0, train/image/loss: 0.037189668,
    train/main/loss: 0.94964441, val/image/loss: 0.027778713, val/main/loss: 0.99416518}
soco:
  command: 'fit --config=methods/soco --config=cpu --data.batch_size=4 --trainer.max_epochs=2 --trainer.accelerator=cpu
    --trainer.devices=1 --trainer.enable_progress_bar=false --wandb.mode=disabled --pictures.every_n_epochs=0 --data.root=blocks
    --data.epoch_size=12 ''--data.probe_size=[32, 32]'' --vars.view=48 --vars.resnet=test_resnet --vars.small_view=32
    --vars.hidden=8 --vars.depth=2 --vars.vit=test_vit --vars.queue=16 --vars.prototypes=16 --vars.image_prototypes=16
    --vars.pyramid=4 --vars.box_hidden=8 ''--model.encoder.options={channels: [4, 4, 4, 4], stem_width: 4}'' ''--model.optimizer=LARS(lr=1.0,
    reference_batch=4, weight_decay=1e-5)'' --model.projector.dim=8 --model.predictor.dim=8'
  remaining_losses: [-5.0299768, -5.5895023]
  metrics: {epoch: 1.0, train/loss: -5.3359254, val/loss: -6.4735918, pairs/alpha: 0.2, pairs/mu_k1: 1.0, pairs/k: 1.0,
    pairs/bound: .inf, pairs/per_patch: 1.0, pairs/empty_share: 0.0, features/pcr: 0.24444444, features/effective_rank: 5.2055488,
    probe/accuracy: 0.696875, probe/miou: 0.52599461, features/pool_size: 45.0, health/collapsed_loss: -8.000001, health/collapsed_pcr: 0.18181818,
    health/image_share: 0.27184948, health/position_share: 0.3430571, health/projection_spread: 0.0026637879, health/spread: 0.3686899}
