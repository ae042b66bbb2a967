# A W&B sweep over strategies: `wandb sweep docs/sweep.yaml`, and then `wandb agent ID` on each machine.
# For your own images, name another recipe and add --data.root DIR to the command.
method: grid
metric: {name: probe/miou, goal: maximize}
command: [dclfw, fit, --config, synthetic, --run_dir, runs/sweep, "${args}"]
parameters:
  model.strategy:
    values: [Identity, Neighborhood(size=3), Neighborhood(size=7), TopK(4), AllPairs]
  seed_everything:
    values: [0, 1, 2]
