apiVersion: v1
kind: Service
metadata:
  name: tf-data-dispatcher
  annotations:
    # Gives it an address inside the VPC only, which a Vertex AI job on a peered network can reach.
    # Other clouds ignore this and would make it public: there, change the type to ClusterIP.
    networking.gke.io/load-balancer-type: Internal
spec:
  type: LoadBalancer
  # Keeps each caller's own address, which network-policy.yaml goes by.
  externalTrafficPolicy: Local
  loadBalancerSourceRanges: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16]
  selector:
    app: tf-data-dispatcher
  ports:
    - name: grpc
      port: 5050
      targetPort: grpc
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tf-data-dispatcher
spec:
  serviceName: tf-data-dispatcher
  # There is only ever one. A restarted one reads its journal and carries on.
  replicas: 1
  selector:
    matchLabels:
      app: tf-data-dispatcher
  template:
    metadata:
      labels:
        app: tf-data-dispatcher
    spec:
      serviceAccountName: tf-data
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: dispatcher
          image: everlens
          command: [everlens, data-service, dispatcher, --host, 0.0.0.0, --port, "5050", --work-dir, /journal/dispatcher]
          ports:
            - name: grpc
              containerPort: 5050
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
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
          volumeMounts:
            - name: journal
              mountPath: /journal
  volumeClaimTemplates:
    - metadata:
        name: journal
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
