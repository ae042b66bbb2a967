# PixPro with a plain window in place of propagation: --model.predictor.size 1, 3, 5 or all
extends: methods/pixpro
model:
  predictor:
    class_path: WindowAverage
    size: 1
    layers: 1 # our choice: PixPro's linear layer stays
