# Each step's loss and learning rate, and the last row of metrics.csv.
synthetic:
  command: fit --config=synthetic --data.batch_size=4 --trainer.max_epochs=2 --trainer.accelerator=cpu --trainer.devices=1
    --trainer.enable_progress_bar=false --wandb.mode=disabled --pictures.every_n_epochs=0 --data.train_size=8 --data.val_size=7
  losses: [41.842621, 45.640297, 3.3053656, 1.341136]
  lrs: [9.9999997e-05, 0.0099999998, 0.0074999998, 0.0024999999]
  metrics: {epoch: 1.0, train/loss: 2.3232508, val/loss: 0.9650178, pairs/alpha: 0.16321429, pairs/mu_k1: 0.59054091,
    pairs/k: 24.0, pairs/bound: 0.79721901, pairs/per_patch: 8.1632653, pairs/empty_share: 0.0, features/pcr: 0.17346939,
    features/effective_rank: 3.8559859, probe/accuracy: 0.54373178, probe/miou: 0.25999719, features/pool_size: 1372.0,
    health/collapsed_loss: -0.99999893, health/collapsed_pcr: 0.14223195, health/image_share: 0.068806563, health/position_share: 0.13290916,
    health/projection_spread: 0.47992492, health/spread: 0.33283289}
folder:
  command: fit --config=folder --data.batch_size=4 --trainer.max_epochs=2 --trainer.accelerator=cpu --trainer.devices=1
    --trainer.enable_progress_bar=false --wandb.mode=disabled --pictures.every_n_epochs=0 --data.root=blocks --data.epoch_size=8
    '--data.probe_size=[32, 32]' --vars.view=48 --model.encoder.name=test_resnet
  losses: [2.669409, 2.7869654, 1.0564272, 1.5344888]
  lrs: [0.00015000001, 0.015, 0.01125, 0.0037499999]
  metrics: {epoch: 1.0, train/loss: 1.295458, val/loss: 18.032669, pairs/alpha: 0.09375, pairs/mu_k1: 0.81599604, pairs/k: 1.0,
    pairs/bound: 1.0189998, pairs/per_patch: 2.1333333, pairs/empty_share: 0.0, features/pcr: 0.73333333, features/effective_rank: 13.20837,
    probe/accuracy: 0.98125, probe/miou: 0.95677797, features/pool_size: 45.0, health/collapsed_loss: 27.999998, health/collapsed_pcr: 0.18181818,
    health/image_share: 0.48921976, health/position_share: 0.13384709, health/projection_spread: 0.17045566, health/spread: 0.25911548}
adclr:
  command: fit --config=methods/adclr --config=cpu --data.batch_size=4 --trainer.max_epochs=2 --trainer.accelerator=cpu
    --trainer.devices=1 --trainer.enable_progress_bar=false --wandb.mode=disabled --pictures.every_n_epochs=0 --data.root=blocks
    --data.epoch_size=8 '--data.probe_size=[32, 32]' --vars.view=48 --vars.resnet=test_resnet --vars.small_view=32 --vars.hidden=16
    --vars.depth=2 --vars.vit=test_vit --vars.queue=16 --vars.prototypes=16 --vars.image_prototypes=16 --vars.pyramid=4
    --vars.box_hidden=8
  losses: [3.0931218, 3.1201537, 3.3191273, 4.4128785]
  lrs: [0.0, 0.00050000002, 0.00037525001, 0.00012575]
  metrics: {epoch: 1.0, train/loss: 3.8660029, val/loss: 3.5139165, pairs/alpha: 0.0, pairs/mu_k1: 1.0, pairs/k: 1.0,
    pairs/per_patch: 1.0, pairs/empty_share: 0.0, features/pcr: 0.82222222, features/effective_rank: 14.383135, probe/accuracy: 0.990625,
    probe/miou: 0.97928717, features/pool_size: 45.0, health/collapsed_loss: 4.1588826, health/collapsed_pcr: 0.18181818,
    health/image_share: 0.34844396, health/position_share: 0.088561732, health/projection_spread: 0.29011622, health/spread: 0.73004154,
    pairs/image/alpha: 0.4, pairs/image/empty_share: 0.0, pairs/image/k: 1.0, pairs/image/per_patch: 1.0, train/image/loss: 2.114789,
    train/main/loss: 3.5024277, val/image/loss: 1.7611744, val/main/loss: 3.5054841}
densecl:
  command: fit --config=methods/densecl --config=cpu --data.batch_size=4 --trainer.max_epochs=2 --trainer.accelerator=cpu
    --trainer.devices=1 --trainer.enable_progress_bar=false --wandb.mode=disabled --pictures.every_n_epochs=0 --data.root=blocks
    --data.epoch_size=8 '--data.probe_size=[32, 32]' --vars.view=48 --vars.resnet=test_resnet --vars.small_view=32 --vars.hidden=16
    --vars.depth=2 --vars.vit=test_vit --vars.queue=16 --vars.prototypes=16 --vars.image_prototypes=16 --vars.pyramid=4
    --vars.box_hidden=8 '--model.optimizer=SGD(lr=0.03, reference_batch=256, weight_decay=1e-4, decay_vectors=True)'
  losses: [0.2252879, 1.7136974, 2.3278122, 2.6751261]
  lrs: [4.6875002e-06, 0.00046874999, 0.00035156251, 0.0001171875]
  metrics: {epoch: 1.0, train/loss: 2.5014691, val/loss: 1.9770412, pairs/alpha: 0.26666667, pairs/mu_k1: 0.8, pairs/k: 1.0,
    pairs/bound: 2.6666667, pairs/per_patch: 1.0, pairs/empty_share: 0.0, features/pcr: 0.91111111, features/effective_rank: 12.233833,
    probe/accuracy: 0.98125, probe/miou: 0.95707628, features/pool_size: 45.0, health/collapsed_loss: 2.8332133, health/collapsed_pcr: 0.18181818,
    health/image_share: 0.49958684, health/position_share: 0.11240152, health/projection_spread: 0.0038219178, health/spread: 0.25124658,
    pairs/image/alpha: 0.6, pairs/image/empty_share: 0.0, pairs/image/k: 1.0, pairs/image/per_patch: 1.0, train/image/loss: 2.4541564,
    train/main/loss: 2.5487819, val/image/loss: 2.1708214, val/main/loss: 1.7832611}
dupr:
  command: fit --config=methods/dupr --config=cpu --data.batch_size=4 --trainer.max_epochs=2 --trainer.accelerator=cpu
    --trainer.devices=1 --trainer.enable_progress_bar=false --wandb.mode=disabled --pictures.every_n_epochs=0 --data.root=blocks
    --data.epoch_size=8 '--data.probe_size=[32, 32]' --vars.view=48 --vars.resnet=test_resnet --vars.small_view=32 --vars.hidden=16
    --vars.depth=2 --vars.vit=test_vit --vars.queue=16 --vars.prototypes=16 --vars.image_prototypes=16 --vars.pyramid=4
    --vars.box_hidden=8
  losses: [0.98043364, 9.1063957, 10.840866, 10.974583]
  lrs: [1.9999999e-05, 0.0020000001, 0.0015, 0.00050000002]
  metrics: {epoch: 1.0, train/loss: 10.907724, val/loss: 8.0101471, pairs/alpha: 0.0, pairs/mu_k1: 1.0, pairs/k: 1.0,
    pairs/per_patch: 1.0, pairs/empty_share: 0.0, features/pcr: 0.93333333, features/effective_rank: 11.95761, probe/accuracy: 0.978125,
    probe/miou: 0.94995615, features/pool_size: 45.0, health/collapsed_loss: 11.899497, health/collapsed_pcr: 0.18181818,
    health/image_share: 0.5320177, health/position_share: 0.094985629, health/projection_spread: 0.0035369836, health/spread: 0.29776911,
    pairs/image/alpha: 0.6, pairs/image/empty_share: 0.0, pairs/image/k: 1.0, pairs/image/per_patch: 1.0, pairs/image_c2/alpha: 0.6,
    pairs/image_c2/empty_share: 0.0, pairs/image_c2/k: 1.0, pairs/image_c2/per_patch: 1.0, pairs/image_c3/alpha: 0.6,
    pairs/image_c3/empty_share: 0.0, pairs/image_c3/k: 1.0, pairs/image_c3/per_patch: 1.0, pairs/image_c4/alpha: 0.6,
    pairs/image_c4/empty_share: 0.0, pairs/image_c4/k: 1.0, pairs/image_c4/per_patch: 1.0, pairs/patch_c4/alpha: 0.0,
    pairs/patch_c4/empty_share: 0.0, pairs/patch_c4/k: 4.0, pairs/patch_c4/mu_k1: 1.0, pairs/patch_c4/per_patch: 1.0,
    train/image/loss: 2.4344077, train/image_c2/loss: 2.4497919, train/image_c3/loss: 2.4757074, train/image_c4/loss: 2.2260236,
    train/main/loss: 2.8485125, train/patch_c4/loss: 2.8313257, val/image/loss: 2.2214797, val/image_c2/loss: 2.2918613,
    val/image_c3/loss: 2.2750015, val/image_c4/loss: 2.4432461, val/main/loss: 1.4525611, val/patch_c4/loss: 1.4866465}
ibot:
  command: fit --config=methods/ibot --config=cpu --data.batch_size=4 --trainer.max_epochs=2 --trainer.accelerator=cpu
    --trainer.devices=1 --trainer.enable_progress_bar=false --wandb.mode=disabled --pictures.every_n_epochs=0 --data.root=blocks
    --data.epoch_size=8 '--data.probe_size=[32, 32]' --vars.view=48 --vars.resnet=test_resnet --vars.small_view=32 --vars.hidden=16
    --vars.depth=2 --vars.vit=test_vit --vars.queue=16 --vars.prototypes=16 --vars.image_prototypes=16 --vars.pyramid=4
    --vars.box_hidden=8 '--model.optimizer=AdamW(lr=5e-4, reference_batch=256, weight_decay=0.04, final_weight_decay=0.4,
    clip_per_tensor=3)'
  losses: [3.2823944, 4.757637, 3.191457, 4.750021]
  lrs: [0.0, 7.8125004e-06, 6.1093751e-06, 2.7031249e-06]
  metrics: {epoch: 1.0, train/loss: 3.970739, val/loss: 3.8429837, pairs/alpha: 0.0, pairs/mu_k1: 0.66666667, pairs/k: 1.0,
    pairs/bound: 0.0, pairs/per_patch: 1.0, pairs/empty_share: 0.4, features/pcr: 0.82222222, features/effective_rank: 14.98281,
    probe/accuracy: 0.990625, probe/miou: 0.97928717, features/pool_size: 45.0, health/collapsed_loss: 4.436142, health/collapsed_pcr: 0.18181818,
    health/image_share: 0.3429849, health/position_share: 0.083337667, health/projection_spread: 0.29413006, health/spread: 0.76677286,
    pairs/image/alpha: 0.4, pairs/image/empty_share: 0.0, pairs/image/k: 1.0, pairs/image/per_patch: 1.0, train/image/loss: 2.1209416,
    train/main/loss: 1.8497973, val/image/loss: 2.0957358, val/main/loss: 1.7472481}
pixcontrast:
  command: fit --config=methods/pixcontrast --config=cpu --data.batch_size=4 --trainer.max_epochs=2 --trainer.accelerator=cpu
    --trainer.devices=1 --trainer.enable_progress_bar=false --wandb.mode=disabled --pictures.every_n_epochs=0 --data.root=blocks
    --data.epoch_size=8 '--data.probe_size=[32, 32]' --vars.view=48 --vars.resnet=test_resnet --vars.small_view=32 --vars.hidden=16
    --vars.depth=2 --vars.vit=test_vit --vars.queue=16 --vars.prototypes=16 --vars.image_prototypes=16 --vars.pyramid=4
    --vars.box_hidden=8
  losses: [1.2571316, 1.313319, 1.3257987, 1.626158]
  lrs: [1.9999999e-05, 0.0020000001, 0.00150025, 0.00050074997]
  metrics: {epoch: 1.0, train/loss: 1.4759784, val/loss: 1.2264692, pairs/alpha: 0.21929825, pairs/mu_k1: 0.79826146,
    pairs/k: 1.0, pairs/bound: 2.1740838, pairs/per_patch: 2.5333333, pairs/empty_share: 0.0, features/pcr: 0.95555556,
    features/effective_rank: 12.81193, probe/accuracy: 0.984375, probe/miou: 0.96433386, features/pool_size: 45.0, health/collapsed_loss: 1.2549702,
    health/collapsed_pcr: 0.18181818, health/image_share: 0.50401138, health/position_share: 0.10668006, health/projection_spread: 0.032804552,
    health/spread: 0.26651724}
pixpro:
  command: fit --config=methods/pixpro --config=cpu --data.batch_size=4 --trainer.max_epochs=2 --trainer.accelerator=cpu
    --trainer.devices=1 --trainer.enable_progress_bar=false --wandb.mode=disabled --pictures.every_n_epochs=0 --data.root=blocks
    --data.epoch_size=8 '--data.probe_size=[32, 32]' --vars.view=48 --vars.resnet=test_resnet --vars.small_view=32 --vars.hidden=16
    --vars.depth=2 --vars.vit=test_vit --vars.queue=16 --vars.prototypes=16 --vars.image_prototypes=16 --vars.pyramid=4
    --vars.box_hidden=8 '--model.optimizer=LARS(lr=1.0, reference_batch=256, weight_decay=1e-5)'
  losses: [-0.17971635, -0.14067523, -0.26441211, -0.26220381]
  lrs: [0.00015625, 0.015625, 0.011719, 0.0039070002]
  metrics: {epoch: 1.0, train/loss: -0.26330796, val/loss: -0.36118293, pairs/alpha: 0.46053105, pairs/mu_k1: 0.009478175,
    pairs/k: 1.0, pairs/bound: 0.92987562, pairs/per_patch: 8.4, pairs/empty_share: 0.0, features/pcr: 0.95555556, features/effective_rank: 12.54226,
    probe/accuracy: 0.984375, probe/miou: 0.96433386, features/pool_size: 45.0, health/collapsed_loss: -4.0, health/collapsed_pcr: 0.18181818,
    health/image_share: 0.49891078, health/position_share: 0.10996727, health/projection_spread: 0.032769144, health/spread: 0.24466012}
pqcl:
  command: fit --config=methods/pqcl --config=cpu --data.batch_size=4 --trainer.max_epochs=2 --trainer.accelerator=cpu
    --trainer.devices=1 --trainer.enable_progress_bar=false --wandb.mode=disabled --pictures.every_n_epochs=0 --data.root=blocks
    --data.epoch_size=8 '--data.probe_size=[32, 32]' --vars.view=48 --vars.resnet=test_resnet --vars.small_view=32 --vars.hidden=16
    --vars.depth=2 --vars.vit=test_vit --vars.queue=16 --vars.prototypes=16 --vars.image_prototypes=16 --vars.pyramid=4
    --vars.box_hidden=8
  losses: [5.5954218, 7.3738909, 10.496187, 7.9544983]
  lrs: [0.0, 0.00050000002, 0.00037525001, 0.00012575]
  metrics: {epoch: 1.0, train/loss: 9.2253428, val/loss: 7.2239032, pairs/alpha: 0.0, pairs/mu_k1: 1.0, pairs/k: 1.0,
    pairs/per_patch: 1.0, pairs/empty_share: 0.0, features/pcr: 0.75555556, features/effective_rank: 14.096882, probe/accuracy: 0.990625,
    probe/miou: 0.97928717, features/pool_size: 45.0, health/collapsed_loss: 7.2087307, health/collapsed_pcr: 0.18181818,
    health/image_share: 0.40958049, health/position_share: 0.12540105, health/projection_spread: 0.38656509, health/spread: 0.51491096,
    pairs/image/alpha: 0.4, pairs/image/empty_share: 0.0, pairs/image/k: 1.0, pairs/image/per_patch: 1.0, pairs/masked/alpha: 0.0,
    pairs/masked/bound: 0.0, pairs/masked/empty_share: 0.4, pairs/masked/k: 1.0, pairs/masked/mu_k1: 0.66666667, pairs/masked/per_patch: 1.0,
    train/image/loss: 3.2954268, train/main/loss: 3.6944288, train/masked/loss: 2.2354867, val/image/loss: 2.92156, val/main/loss: 2.4201949,
    val/masked/loss: 1.8821481}
selfpatch:
  command: fit --config=methods/selfpatch --config=cpu --data.batch_size=4 --trainer.max_epochs=2 --trainer.accelerator=cpu
    --trainer.devices=1 --trainer.enable_progress_bar=false --wandb.mode=disabled --pictures.every_n_epochs=0 --data.root=blocks
    --data.epoch_size=8 '--data.probe_size=[32, 32]' --vars.view=48 --vars.resnet=test_resnet --vars.small_view=32 --vars.hidden=16
    --vars.depth=2 --vars.vit=test_vit --vars.queue=16 --vars.prototypes=16 --vars.image_prototypes=16 --vars.pyramid=4
    --vars.box_hidden=8
  losses: [2.4786491, 2.5003643, 4.8130898, 2.5688117]
  lrs: [0.0, 0.00050000002, 0.00037525001, 0.00012575]
  metrics: {epoch: 1.0, train/loss: 3.6909508, val/loss: 2.8911281, pairs/alpha: 0.22222222, pairs/mu_k1: 0.49003651,
    pairs/k: 1.0, pairs/bound: 0.87152208, pairs/per_patch: 4.0, pairs/empty_share: 0.0, features/pcr: 0.86666667, features/effective_rank: 12.333917,
    probe/accuracy: 0.990625, probe/miou: 0.97928717, features/pool_size: 45.0, health/collapsed_loss: 3.0498476, health/collapsed_pcr: 0.18181818,
    health/image_share: 0.36149673, health/position_share: 0.087916213, health/projection_spread: 0.28245229, health/spread: 0.75401646,
    pairs/image/alpha: 0.4, pairs/image/empty_share: 0.0, pairs/image/k: 1.0, pairs/image/per_patch: 1.0, train/image/loss: 3.4118186,
    train/main/loss: 2.7913204, val/image/loss: 2.6354506, val/main/loss: 2.5567751}
simple_pixpro:
  command: fit --config=methods/simple_pixpro --config=cpu --data.batch_size=4 --trainer.max_epochs=2 --trainer.accelerator=cpu
    --trainer.devices=1 --trainer.enable_progress_bar=false --wandb.mode=disabled --pictures.every_n_epochs=0 --data.root=blocks
    --data.epoch_size=8 '--data.probe_size=[32, 32]' --vars.view=48 --vars.resnet=test_resnet --vars.small_view=32 --vars.hidden=16
    --vars.depth=2 --vars.vit=test_vit --vars.queue=16 --vars.prototypes=16 --vars.image_prototypes=16 --vars.pyramid=4
    --vars.box_hidden=8
  losses: [-0.15737842, -0.12999439, -1.1404104, -1.6578463]
  lrs: [1.9999999e-05, 0.0020000001, 0.00150025, 0.00050074997]
  metrics: {epoch: 1.0, train/loss: -1.3991284, val/loss: -1.9729429, pairs/alpha: 0.21929825, pairs/mu_k1: 0.79826146,
    pairs/k: 1.0, pairs/bound: 2.1740838, pairs/per_patch: 2.5333333, pairs/empty_share: 0.0, features/pcr: 0.95555556,
    features/effective_rank: 12.388004, probe/accuracy: 0.984375, probe/miou: 0.96433386, features/pool_size: 45.0, health/collapsed_loss: -4.0,
    health/collapsed_pcr: 0.18181818, health/image_share: 0.51646501, health/position_share: 0.1088312, health/projection_spread: 0.032744832,
    health/spread: 0.27455568}
soco:
  command: fit --config=methods/soco --config=cpu --data.batch_size=4 --trainer.max_epochs=2 --trainer.accelerator=cpu
    --trainer.devices=1 --trainer.enable_progress_bar=false --wandb.mode=disabled --pictures.every_n_epochs=0 --data.root=blocks
    --data.epoch_size=8 '--data.probe_size=[32, 32]' --vars.view=48 --vars.resnet=test_resnet --vars.small_view=32 --vars.hidden=16
    --vars.depth=2 --vars.vit=test_vit --vars.queue=16 --vars.prototypes=16 --vars.image_prototypes=16 --vars.pyramid=4
    --vars.box_hidden=8 '--model.optimizer=LARS(lr=1.0, reference_batch=256, weight_decay=1e-5)'
  losses: [0.017042063, 0.065508172, -0.16356891, 0.014943616]
  lrs: [0.00015625, 0.015625, 0.011719, 0.0039070002]
  metrics: {epoch: 1.0, train/loss: -0.074312649, val/loss: -0.01169012, pairs/alpha: 0.2, pairs/mu_k1: 1.0, pairs/k: 1.0,
    pairs/bound: .inf, pairs/per_patch: 1.0, pairs/empty_share: 0.0, features/pcr: 0.73333333, features/effective_rank: 13.213303,
    probe/accuracy: 0.984375, probe/miou: 0.96433386, features/pool_size: 45.0, health/collapsed_loss: -8.0, health/collapsed_pcr: 0.18181818,
    health/image_share: 0.47269793, health/position_share: 0.097990029, health/projection_spread: 0.0015587753, health/spread: 0.20689225}
spectral_global:
  command: fit --config=methods/spectral_global --config=cpu --data.batch_size=4 --trainer.max_epochs=2 --trainer.accelerator=cpu
    --trainer.devices=1 --trainer.enable_progress_bar=false --wandb.mode=disabled --pictures.every_n_epochs=0 --data.root=blocks
    --data.epoch_size=8 '--data.probe_size=[32, 32]' --vars.view=48 --vars.resnet=test_resnet --vars.small_view=32 --vars.hidden=16
    --vars.depth=2 --vars.vit=test_vit --vars.queue=16 --vars.prototypes=16 --vars.image_prototypes=16 --vars.pyramid=4
    --vars.box_hidden=8 '--model.optimizer=SGD(lr=0.05, reference_batch=256, weight_decay=1e-4, decay_vectors=True)'
  losses: [1.5928264, 0.56759465, 0.55964208, 1.2768199]
  lrs: [7.8125004e-06, 0.00078125001, 0.00058593752, 0.0001953125]
  metrics: {epoch: 1.0, train/loss: 0.91823101, val/loss: -0.074740708, pairs/alpha: 0.6, pairs/k: 1.0, pairs/per_patch: 1.0,
    pairs/empty_share: 0.0, features/pcr: 0.91111111, features/effective_rank: 11.976025, probe/accuracy: 0.978125, probe/miou: 0.94926004,
    features/pool_size: 45.0, health/collapsed_loss: 8.0, health/collapsed_pcr: 0.18181818, health/image_share: 0.52706895,
    health/position_share: 0.10466362, health/projection_spread: 0.01249752, health/spread: 0.23989446}
spectral_pixcontrast:
  command: fit --config=methods/spectral_pixcontrast --config=cpu --data.batch_size=4 --trainer.max_epochs=2 --trainer.accelerator=cpu
    --trainer.devices=1 --trainer.enable_progress_bar=false --wandb.mode=disabled --pictures.every_n_epochs=0 --data.root=blocks
    --data.epoch_size=8 '--data.probe_size=[32, 32]' --vars.view=48 --vars.resnet=test_resnet --vars.small_view=32 --vars.hidden=16
    --vars.depth=2 --vars.vit=test_vit --vars.queue=16 --vars.prototypes=16 --vars.image_prototypes=16 --vars.pyramid=4
    --vars.box_hidden=8
  losses: [3.0460377, 2.460495, 2.5253224, 2.4422362]
  lrs: [1.9999999e-05, 0.0020000001, 0.00150025, 0.00050074997]
  metrics: {epoch: 1.0, train/loss: 2.4837793, val/loss: 14.54388, pairs/alpha: 0.21929825, pairs/mu_k1: 0.79826146, pairs/k: 1.0,
    pairs/bound: 2.1740838, pairs/per_patch: 2.5333333, pairs/empty_share: 0.0, features/pcr: 0.97777778, features/effective_rank: 12.469684,
    probe/accuracy: 0.975, probe/miou: 0.94671227, features/pool_size: 45.0, health/collapsed_loss: 16.0, health/collapsed_pcr: 0.18181818,
    health/image_share: 0.48128074, health/position_share: 0.11236997, health/projection_spread: 0.032685317, health/spread: 0.22162224}
