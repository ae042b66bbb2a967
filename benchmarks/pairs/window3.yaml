# A window of 3 x 3
extends: folder
model: {strategy: {class_path: Neighborhood, size: 3}}
