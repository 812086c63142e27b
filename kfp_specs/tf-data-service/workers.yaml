# Workers read the records themselves, by the trainer's own paths. Give this account
# roles/storage.objectViewer on the root's bucket, or mount the root's volume at the same path.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tf-data
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tf-data-worker
spec:
  selector:
    matchLabels:
      app: tf-data-worker
  template:
    metadata:
      labels:
        app: tf-data-worker
    spec:
      serviceAccountName: tf-data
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
          command:
            - everlens
            - data-service
            - worker
            - --dispatcher
            - grpc://tf-data-dispatcher:5050
            - --host
            - 0.0.0.0
            - --port
            - "5051"
            # Trainers read from each worker directly. In a VPC-native cluster a pod's address is routable.
            - --advertise
            - $(POD_IP)
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
          ports:
            - name: grpc
              containerPort: 5051
          resources:
            requests: {cpu: "7", memory: 8Gi}
            limits: {memory: 12Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          startupProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            tcpSocket: {port: grpc}
          livenessProbe:
            tcpSocket: {port: grpc}
            timeoutSeconds: 5
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tf-data-worker
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: tf-data-worker
  minReplicas: 1
  maxReplicas: 16
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 70
  behavior:
    # Validation leaves the workers idle for a while, and one that goes loses the rest of its file.
    scaleDown:
      stabilizationWindowSeconds: 900
