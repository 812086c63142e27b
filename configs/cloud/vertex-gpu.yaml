# everlens run -c configs/cloud/vertex-gpu.yaml --engine vertex
# Photos in a bucket, trained on one Spot GPU. Compiled, never run on Vertex AI.
name: photos
root: gs://my-bucket/everlens
data:
  source: gs://my-bucket/photos
cloud:
  image: registry.example/everlens:cpu
  project: my-project
  region: us-central1
  service_account: everlens@my-project.iam.gserviceaccount.com
  webhook_secret: everlens-webhook
  training:
    image: registry.example/everlens:gpu
    machine_type: g2-standard-8
    spot: true
    max_hours: 4
