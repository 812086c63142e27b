# everlens run -c configs/cloud/vertex-resnet50-tpu.yaml --engine vertex
# ResNet-50 from scratch on ImageNet and a TPU v3-8, fed by kfp_specs/tf-data-service in GKE.
# Compiled, never run on Vertex AI or a TPU, so there is no result to give.
name: resnet50
root: gs://my-bucket/resnet50
data:
  source: gs://my-bucket/imagenet
model:
  name: resnet50
  weights: none
  image_size: 224
  warm_start: false
train:
  epochs: 90
  batch_size: 128
  optimizer: sgd
  learning_rate: 0.1
  learning_rate_batch: 256
  schedule: step
  warmup_epochs: 5
  weight_decay: 2e-4
  label_smoothing: 0.1
  min_crop_area: 0.1
  class_weights: false
  patience: 0
  precision: bfloat16
  cache: none
  # The EXTERNAL-IP of `kubectl get service tf-data-dispatcher`, which lies inside the network below.
  tf_data_service: grpc://10.128.0.50:5050
cloud:
  image: registry.example/everlens:cpu
  project: my-project
  region: us-central1
  network: projects/123456789012/global/networks/default
  service_account: everlens@my-project.iam.gserviceaccount.com
  cpus: {ExampleGen: 32, Evaluator: 16}
  memory_gb: {Plan: 16, ExampleGen: 64, Evaluator: 32}
  training:
    image: registry.example/everlens:tpu
    machine_type: cloud-tpu
    accelerator: TPU_V3
    max_hours: 24
