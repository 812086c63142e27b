# everlens run -c configs/imagenet-resnet50-gpu.yaml --set data.source=IMAGENET_FOLDER_OR_RECORDS
# The Model Garden's classic recipe for GPUs. It has been run here for a few steps only, on a CPU.
name: imagenet-resnet50-gpu
root: ../everlens-out/imagenet-resnet50-gpu
data:
  source: ../data/imagenet
model:
  name: resnet50
  weights: none
  image_size: 224
  warm_start: false
train:
  epochs: 90
  batch_size: 256  # for each replica
  precision: float16
  optimizer: sgd
  learning_rate: 0.1
  learning_rate_batch: 256
  schedule: step
  warmup_epochs: 5
  weight_decay: 2e-4  # The gradient of a penalty of 1e-4 times the sum of squares.
  label_smoothing: 0.1
  class_weights: false
  patience: 0
  min_crop_area: 0.1
  checkpoint_seconds: 600
