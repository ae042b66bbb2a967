# DenseCL: ResNet-50, ImageNet, 200 epochs
# Published: VOC 58.7. SyncBatchNorm takes the place of shuffling the teacher's batch between devices.
extends: imagenet
vars:
  hidden: 2048
  momentum: 0.999
  queue: 65536
model:
  class_path: InfoNCEContrast
  encoder: {zero_init_last: false}
  strategy: Nearest
  negatives: queue
  temperature: 0.2
  queue_size: ${vars.queue}
  projector: &mlp {class_path: MLP, hidden: ["${vars.hidden}"], dim: 128, norm: none}
  views: [[0, 1]]
  weight: 0.5
  terms:
    image:
      sampler: PooledSampler
      loss:
        class_path: InfoNCELoss
        negatives: queue
        temperature: 0.2
        queue_size: ${vars.queue}
      projector: *mlp
      views: [[0, 1]]
      weight: 0.5
  teacher:
    momentum: ${vars.momentum}
    final_momentum: null
  optimizer: {class_path: SGD, lr: 0.03, reference_batch: 256, weight_decay: 1e-4, decay_vectors: true}
data:
  batch_size: 32 # 256 on 8 devices
  views:
    crop:
      count: 2
      size: ${vars.view}
      scale: [0.2, 1]
      color: {saturation: 0.4, blur: 0.5}
trainer:
  max_epochs: 200
