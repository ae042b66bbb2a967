# DetCon-B: ResNet-50, ImageNet, 100 epochs; needs the extra `segments`, or --data.maps.segments DIR
# Unlike the original, segments are about 16 SLIC superpixels, or your own maps, and not Felzenszwalb's. A view takes
# up to 16 different ones, where the original draws 16 with repeats and weights them back.
extends: methods/pixpro
vars:
  momentum: 0.996
  superpixels: 16
model:
  class_path: InfoNCEContrast
  negatives: views
  temperature: 0.1
  sampler: {class_path: SegmentSampler, count: 16, superpixels: "${vars.superpixels}"}
  strategy: {class_path: SameSegment, superpixels: "${vars.superpixels}"}
  predictor: {class_path: MLP, hidden: ["${vars.hidden}"], dim: 256}
  terms: null
  optimizer: {lr: 0.2, weight_decay: 1.5e-6}
  schedule: {warmup_epochs: 1, final_lr: 0}
data:
  batch_size: 128 # 4096 on 32 devices
