# Merge this after your detector's config. Without it the weights load but compute something else.
INPUT: {FORMAT: RGB}
MODEL:
  WEIGHTS: /tmp/format1/exports/detectron2/detectron2.pkl
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE: {FREEZE_AT: 0}
  RESNETS: {DEPTH: 18, RES2_OUT_CHANNELS: 64, NUM_GROUPS: 1, WIDTH_PER_GROUP: 64,
    STRIDE_IN_1X1: false, NORM: SyncBN}
