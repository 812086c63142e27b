# everlens run -c configs/mnist-reference.yaml --set data.source=FOLDER_OF_THE_FOUR_IDX_FILES
# The recipe of TensorFlow's official MNIST model. It has been run here for a few steps only.
name: mnist-reference
root: ../everlens-out/mnist-reference
data:
  source: ../data/mnist
  validation_share: 0.0833  # 5,000 of 60,000
model:
  name: mnist
train:
  epochs: 40
  batch_size: 100
  optimizer: adamw
  weight_decay: 0
  learning_rate: 1e-4
  schedule: constant
  warmup_epochs: 0
  label_smoothing: 0
  patience: 0
  view: whole
  mean_subtract: false  # With neither, pixels are scaled to 0..1.
  standardize: false
