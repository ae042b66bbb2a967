# PixContrast with the spectral loss: ResNet-50, ImageNet, 100 epochs; --model.predictor.size 1, 3, 5 or all
# Published: VOC 59.0, COCO 42.0 / 38.1. Our choices: mu = 10, negatives from the whole batch, and the sum of both
# directions. --model.predictor.size 1|3|5|all gives the rows of the theory paper's Table 3.
extends: methods/pixcontrast
model:
  class_path: SpectralContrast
  negatives: batch # our choice, as are mu and the weight
  mu: 10
  weight: 2
