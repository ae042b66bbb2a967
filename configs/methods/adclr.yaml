# ADCLR: ViT-S/16, ImageNet. No code was released, so every value here is our choice, mostly iBOT's.
# Published: 77.5 under a linear probe on ImageNet.
extends: methods/ibot
model:
  encoder: CropQueryViT
  sampler: QuerySampler
  views: [[0, 1], [1, 0]]
  weight: 0.5
  terms:
    image: {views: [[0, 1], [1, 0]]}
data:
  views:
    first: {mask: null}
    second: {mask: null}
    small: {count: 10, size: 16} # the queries, one patch each
