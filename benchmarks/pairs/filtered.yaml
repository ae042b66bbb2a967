# The 5 of a 5 x 5 window that a frozen ResNet finds most alike
extends: folder
model:
  strategy:
    class_path: LookAlike
    k: 5
    within: {class_path: Neighborhood, size: 5}
    by: reference
    reference: {name: resnet18.a1_in1k, pretrained: true, stride: 16}
