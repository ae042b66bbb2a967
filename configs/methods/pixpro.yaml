# PixPro: ResNet-50, ImageNet, 100 epochs
# Published: VOC 58.8, COCO 40.8 / 36.8.
extends: imagenet
vars:
  hidden: 4096
  momentum: 0.99
model:
  class_path: MSEContrast
  strategy: Distance
  weight: 2 # the sum of both directions
  projector: &mlp {class_path: MLP, hidden: ["${vars.hidden}"], dim: 256}
  predictor: {class_path: Propagation, gamma: 2, layers: 1}
  terms:
    instance: # off in the released recipe; --model.terms.instance.weight 2 gives it the dense term's weight
      weight: 0
      loss: MSELoss
      projector: *mlp
      predictor: *mlp
      pool: view
  teacher:
    momentum: ${vars.momentum}
  optimizer: {class_path: LARS, lr: 1.0, reference_batch: 256, weight_decay: 1e-5}
  schedule: {warmup_epochs: 5, final_lr: 1e-6}
data:
  batch_size: 128 # 1024 on 8 devices
  views:
    first:
      size: ${vars.view}
      color: {blur: 1.0}
    second:
      size: ${vars.view}
      color: {blur: 0.1, solarize: 0.2}
