apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: banyan
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: banyan}
  policyTypes: [Ingress]
  ingress:
    # On any port, since NCCL and Gloo choose their own.
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: banyan}
    - from:
        - namespaceSelector:
            matchLabels: {banyan/monitor: "true"}
      ports:
        - port: http
