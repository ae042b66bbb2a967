# PixPro with a plain window in place of propagation: --model.predictor.size 1, 3, 5 or all
# Published: VOC 56.5, COCO 40.7 / 36.5. Our choices: the window's mean is over unit vectors and stops at the border,
# and PixPro's linear layer stays.
extends: methods/pixpro
model:
  predictor:
    class_path: WindowAverage
    size: 1
    layers: 1 # our choice: PixPro's linear layer stays
