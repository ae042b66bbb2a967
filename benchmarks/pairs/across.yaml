# Mutually nearest patches of two images that a frozen ResNet finds alike
extends: folder
model:
  strategy: {class_path: Nearest, mutual: true}
data:
  partner: {class_path: Retrieved, reference: resnet18.a1_in1k}
