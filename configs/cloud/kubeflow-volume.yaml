# everlens run -c configs/cloud/kubeflow-volume.yaml --engine kubeflow
# Photos and root on a shared volume, and one GPU for the Trainer. Compiled, never run on a cluster.
name: photos
root: /data/everlens
data:
  source: /data/photos
cloud:
  image: registry.example/everlens:gpu
  endpoint: http://localhost:8080
  volume: everlens-data
  webhook_secret: everlens-webhook
  gpus: 1
