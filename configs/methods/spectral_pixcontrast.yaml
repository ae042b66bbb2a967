# PixContrast with the spectral loss: ResNet-50, ImageNet, 100 epochs; --model.predictor.size 1, 3, 5 or all
extends: methods/pixcontrast
model:
  class_path: SpectralContrast
  negatives: batch # our choice, as are mu and the weight
  mu: 10
  weight: 2
