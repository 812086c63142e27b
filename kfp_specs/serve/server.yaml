# The server has no authentication, so the Service stays inside the cluster.
apiVersion: v1
kind: Service
metadata:
  name: everlens-serve
spec:
  type: ClusterIP
  selector:
    app: everlens-serve
  ports:
    - name: http
      port: 8501
      targetPort: http
---
# It needs to read the root, and nothing more: roles/storage.objectViewer on the bucket.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: everlens-serve
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: everlens-serve
spec:
  replicas: 2
  selector:
    matchLabels:
      app: everlens-serve
  template:
    metadata:
      labels:
        app: everlens-serve
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8501"
    spec:
      serviceAccountName: everlens-serve
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: server
          image: everlens
          command: [everlens, serve, --host, 0.0.0.0, --port, "8501", --max-queue, "64", --set, "root=$(ROOT)"]
          env:
            - name: ROOT
              value: gs://BUCKET/everlens
          ports:
            - name: http
              containerPort: 8501
          resources:
            # Two versions are loaded for a moment, and the queue may be full of large requests.
            requests: {cpu: "2", memory: 3Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          lifecycle:
            # Requests still arrive for a moment after a pod is told to stop.
            preStop:
              exec:
                command: [sleep, "5"]
          volumeMounts:
            # A version is copied here from the bucket while it loads.
            - name: scratch
              mountPath: /tmp
      volumes:
        - name: scratch
          emptyDir: {}
