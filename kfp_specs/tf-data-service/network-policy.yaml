# The service runs whatever graph it is sent, and asks for no password.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tf-data-from-trainers-only
spec:
  podSelector:
    matchExpressions:
      - {key: app, operator: In, values: [tf-data-dispatcher, tf-data-worker]}
  ingress:
    - from:
        - podSelector: {}
        # For a Vertex AI job, add the range that you reserved for the peering:
        # - ipBlock: {cidr: 10.100.0.0/16}
      ports:
        - port: 5050
        - port: 5051
