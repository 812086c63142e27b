# kubectl apply -k kfp_specs/tf-data-service
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - dispatcher.yaml
  - network-policy.yaml
  - workers.yaml
images:
  # The Dockerfile's default image.
  - name: everlens
    newName: registry.example/everlens
    newTag: cpu
