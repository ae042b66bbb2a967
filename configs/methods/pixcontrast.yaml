# PixContrast: ResNet-50, ImageNet, 100 epochs; --model.predictor.size 1, 3, 5 or all
# Published: VOC 58.1. Our choices: temperature 0.3, the mean of both directions, and leaving out images without a
# pair.
extends: methods/pixpro
model:
  class_path: InfoNCEContrast
  negatives: image
  temperature: 0.3 # our choice
  weight: 1 # our choice: the mean of both directions
  predictor: {class_path: WindowAverage, size: 1}
