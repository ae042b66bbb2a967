# Fit a head to a frozen model's features, in seconds once they are cached: --data.root DIR [--init_from MODEL]
init_from: facebook/dinov2-small
vars:
  view: [384, 512] # 24 x 32 patches. The probe has the same size, so that it shares the cached features.
overlays:
  quick: &small
    vars: {view: [192, 256]}
    data: {epoch_size: null, max_images: 64}
  cpu: *small
model:
  class_path: FrozenContrast
  strategy: {class_path: Across, k: 40}
  head: {dim: 96, centers: 400, smoothing: 2} # wide enough for COCO's 81 clusters, which take as many channels
data:
  class_path: FolderData
  max_images: 160
  batch_size: 16
  monitor_size: 40
  monitor_batch_size: 40 # pairs across images are measured within a batch
  probe_images: 80
  probe_size: ${vars.view}
  views:
    whole: {size: "${vars.view}", scale: null, flip: 0}
features:
  max_patches: 4096
trainer:
  devices: 1 # more devices share the batch, so the steps stay the same
  max_epochs: 10 # of gradient steps. The closed form takes one.
  check_val_every_n_epoch: 5
  num_sanity_val_steps: 0
  precision: 32-true
