# An overlay for any recipe: dclfw fit --config synthetic --config callbacks/stop_on_collapse.yaml
plugins: [stop_on_collapse.py]
trainer:
  callbacks+:
    - {class_path: StopOnCollapse, min_rank: 2.0, patience: 2}
