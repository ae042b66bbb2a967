# For `evaluate`: nearest-neighbor segmentation as open-hummingbird-eval does it, on Pascal VOC or any masks
# That evaluator publishes 70.2 for DINOv2-S with this memory and VOC's 10,582 augmented training images. Unlike
# there, the search is exact, and a class that the scored masks lack has no part in the mean. DIP's figures take
# --knn.temperature 0.07.
task: knn
split: val
knn:
  protocol: hummingbird
  memory_size: 102400 # 1024000 and 10240000 are published too
  passes: 2
  neighbors: 30
  temperature: 0.02
data:
  probe_size: [512, 512] # rounded down to whole patches, which is 504 for DINOv2
