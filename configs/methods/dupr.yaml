# DUPR: ResNet-50, ImageNet, 200 epochs. No code was released, so every value here is our choice.
extends: methods/densecl
model:
  strategy: Identity # on the overlap at the last stage, C5
  queue_patches: 8
  weight: 1
  terms:
    image: {weight: 1}
    patch_c4: &term
      sampler: {class_path: OverlapSampler, level: -2}
      loss: {class_path: InfoNCELoss, negatives: queue, temperature: 0.2, queue_size: "${vars.queue}", queue_patches: 8}
      projector: {class_path: MLP, hidden: ["${vars.hidden}"], dim: 128, norm: none}
      views: [[0, 1]]
      weight: 1
    image_c4: {<<: *term, sampler: {class_path: PooledSampler, level: -2}, weight: 0.7}
    image_c3: {<<: *term, sampler: {class_path: PooledSampler, level: -3}, weight: 0.4}
    image_c2: {<<: *term, sampler: {class_path: PooledSampler, level: -4}, weight: 0.1}
