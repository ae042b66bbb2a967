# PQCL: ViT-S/16, ImageNet, 100 epochs
# Unlike the original, query positions follow a flip of the view, and the teacher sees the query crop with the
# position table resized to it.
extends: methods/ibot
model:
  encoder: PositionQueryViT
  sampler: QuerySampler
  views: [[0, 2], [1, 2]]
  loss: {warmup: 0.3} # 30 epochs
  projector: {freeze: 0.01} # 1 epoch
  terms:
    image: {views: [[0, 1], [1, 0]]}
    masked:
      sampler: MaskedSampler
      views: [[0, 0], [1, 1]]
      loss: ${model.loss}
      share_projector: true
data:
  batch_size: 64 # 512 on 8 devices
  views:
    second: {color: {blur: 1.0, solarize: 0}}
    small: {count: 1, flip: 0}
trainer:
  max_epochs: 100
