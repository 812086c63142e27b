# kubectl -n kubeflow apply -k kfp_specs/dask
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - scheduler.yaml
  - workers.yaml
images:
  # The very image of cloud.image: tasks reach the workers as pickled code.
  - name: everlens
    newName: registry.example/everlens
    newTag: cpu
