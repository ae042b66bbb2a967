# The features of each run when it was stopped and when it was left to finish, those of the export, and the
# command that wrote comparison/.
folder:
  stopped:
    shape: [1, 16, 2, 2]
    means: [0.0, 0.03223511576652527, 0.0069893039762973785, 0.0, 0.005453426390886307, 0.0025281186681240797, 0.0, 0.17556877434253693,
      0.08759240806102753, 0.0, 0.014274736866354942, 0.1361750066280365]
  finished:
    shape: [1, 16, 2, 2]
    means: [0.0, 0.022237034514546394, 0.0, 0.0, 0.0, 0.013306783512234688, 0.0, 0.21272513270378113, 0.10841105133295059,
      0.0, 0.006932567805051804, 0.15456347167491913]
distill:
  stopped:
    shape: [1, 4, 1, 1]
    means: [0.0, 0.3276762366294861, 0.14334417879581451, 0.536441445350647, .nan, .nan, .nan, .nan, .nan, .nan, .nan,
      .nan]
  finished:
    shape: [1, 4, 1, 1]
    means: [0.0, 0.4554918706417084, 0.24528563022613525, 0.7649938464164734, .nan, .nan, .nan, .nan, .nan, .nan, .nan,
      .nan]
export:
  shape: [1, 16, 2, 2]
  means: [0.0, 0.022237034514546394, 0.0, 0.0, 0.0, 0.013306783512234688, 0.0, 0.21272513270378113, 0.10841105133295059,
    0.0, 0.006932567805051804, 0.15456347167491913]
compare: compare --config=synthetic --data.train_size=12 --data.val_size=5 --data.batch_size=4 --model.encoder.width=8
  --model.encoder.heads=2 --trainer.accelerator=cpu --wandb.mode=disabled --pictures.every_n_epochs=0 --trainer.max_epochs=1
  --strategies Identity --seeds=1 --run_dir=d9baa07/comparison
