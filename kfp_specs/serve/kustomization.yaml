# kubectl apply -k kfp_specs/serve
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - server.yaml
images:
  # The Dockerfile's default image.
  - name: everlens
    newName: registry.example/everlens
    newTag: cpu
