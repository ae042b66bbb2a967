# A U-Net without the frozen model, taught by a run of `segment`: --init_from RUN --data.root DIR
extends: segment
model:
  taught_by: ${init_from}
  teacher: {patches: 768, whiten: 0.25}
  reads_teacher: false
  terms:
    features: # the encoder learns the frozen features, as in `distill`, which helps thin and rare classes
      loss: MSELoss
      strategy: Identity
      views: each
      sampler: {class_path: OverlapSampler, stride: 16, size: 16}
      projector: {class_path: MLP, dim: null}
      weight: 2
  optimizer: {class_path: Muon, lr: 1e-2, weight_decay: 0.05, widest: 256, wide_rate: 0.1}
data:
  unlabelled: 0.75
  max_images: 160
trainer:
  max_epochs: 6
  check_val_every_n_epoch: 10
