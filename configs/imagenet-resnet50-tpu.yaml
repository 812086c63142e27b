# everlens run -c configs/imagenet-resnet50-tpu.yaml --set data.source=IMAGENET_FOLDER_OR_RECORDS
# The Model Garden's classic recipe for TPUs. It has been run here for a few steps only, on a CPU.
name: imagenet-resnet50-tpu
root: ../everlens-out/imagenet-resnet50-tpu
data:
  source: ../data/imagenet
model:
  name: resnet50
  weights: none
  image_size: 224
  warm_start: false
train:
  epochs: 90
  batch_size: 128  # for each replica
  precision: bfloat16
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
  steps_per_execution: 500
