apiVersion: apps/v1
kind: Deployment
metadata:
  name: dask-worker
spec:
  replicas: 4
  selector:
    matchLabels:
      app: dask-worker
  template:
    metadata:
      labels:
        app: dask-worker
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: everlens
          # One task at a time, since a task has threads of its own. Kubernetes does the nanny's job.
          command: [python, -m, dask, worker, "tcp://dask-scheduler:8786", --nthreads=1, --no-nanny, --memory-limit=0, --no-dashboard]
          env:
            # As in the training job, so that both compute the same embeddings.
            - name: TF_ENABLE_ONEDNN_OPTS
              value: "1"
          # The secret of cloud.s3_secret. For a root on a volume, mount it at the tasks' path instead.
          envFrom:
            - secretRef:
                name: everlens-s3
          resources:
            requests: {cpu: "4", memory: 6Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
