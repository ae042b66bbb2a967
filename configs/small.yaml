# A U-Net without the frozen model, taught by a run of `segment`: --init_from RUN --data.root DIR
extends: segment
model:
  teacher: null
  taught_by: ${init_from}
data:
  unlabelled: 0.75
  max_images: 160
