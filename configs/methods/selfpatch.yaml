# SelfPatch: ViT-S/16, ImageNet, 300 epochs
# Published: COCO 42.1 / 38.5. The 300 epochs are the released code's default. Unlike there, the image head's center
# comes from the two global views, and not from all ten.
extends: methods/ibot
vars:
  small_views: 8
  prototypes: 4096
  image_prototypes: 65536
  final_teacher_temperature: null
model:
  encoder: AggregatingViT
  strategy:
    class_path: TopK
    k: 4
    within: {class_path: Neighborhood, size: 3, circular: true}
  sampler: GridSampler
  views: each
  pool: positives
  weight: 0.1
  projector: {train_gain: false, freeze: 0.0033} # 1 epoch
  terms:
    image:
      share_projector: false
      projector:
        class_path: Prototypes
        count: ${vars.image_prototypes}
        hidden: ${model.projector.hidden}
        norm: ${vars.head_norm}
        freeze: ${model.projector.freeze}
        freeze_fully: true
data:
  views:
    first: {mask: null}
    second: {mask: null}
trainer:
  max_epochs: 300
