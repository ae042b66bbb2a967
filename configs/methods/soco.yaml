# SoCo: ResNet-50 with FPN and box head, ImageNet, 100 epochs; needs the extra `soco`
# Published: COCO 42.3 / 37.6. Unlike the original, selective search is OpenCV's and is cached, and a box goes through
# the head only on its own pyramid level. The C4 and SoCo* variants are not included.
extends: methods/pixpro
vars:
  small_view: 112
  pyramid: 256
  box_hidden: 1024
  search_side: null
overlays:
  cpu: # with AdamW, so short a run does not beat its start
    vars: {momentum: 0.95}
    model:
      optimizer: {class_path: Muon, lr: 1e-2, weight_decay: 0.05}
model:
  encoder:
    pyramid:
      dim: ${vars.pyramid}
  strategy: Identity
  sampler:
    class_path: RegionSampler
    dim: ${vars.pyramid}
    hidden: ${vars.box_hidden}
  predictor: {class_path: MLP, hidden: ["${vars.hidden}"], dim: 256}
  views: [[0, 1], [1, 0], [0, 2], [2, 0]]
  weight: 4 # the sum of the four
  terms: null
  schedule: {warmup_epochs: 10}
data: # 2048 on 16 devices
  regions:
    search_side: ${vars.search_side}
  views:
    first: {scale: null}
    second: {scale: [0.5, 1]}
    third:
      size: ${vars.small_view}
      scale: [0.5, 1]
      color: {blur: 0.1, solarize: 0.2}
