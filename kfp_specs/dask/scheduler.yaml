apiVersion: v1
kind: Service
metadata:
  name: dask-scheduler
spec:
  type: ClusterIP
  selector:
    app: dask-scheduler
  ports:
    - name: dask
      port: 8786
      targetPort: dask
---
# Dask runs whatever code it is sent, and asks for no password.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dask-from-this-namespace-only
spec:
  podSelector:
    matchExpressions:
      - {key: app, operator: In, values: [dask-scheduler, dask-worker]}
  ingress:
    - from:
        - podSelector: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dask-scheduler
spec:
  replicas: 1
  # Two schedulers behind one address would each get some of the workers.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app: dask-scheduler
  template:
    metadata:
      labels:
        app: dask-scheduler
    spec:
      automountServiceAccountToken: false
      # Dask would read the Service's DASK_SCHEDULER_* variables as its own settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: scheduler
          image: everlens
          command: [python, -m, dask, scheduler, --port=8786, --no-dashboard]
          ports:
            - name: dask
              containerPort: 8786
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          readinessProbe:
            tcpSocket: {port: dask}
