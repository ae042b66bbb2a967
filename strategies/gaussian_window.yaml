# The synthetic recipe with a weighted B: dclfw fit --config strategies/gaussian_window.yaml
extends: synthetic
plugins: [gaussian_window.py]
model:
  strategy: {class_path: GaussianWindow, sigma: 1.0}
