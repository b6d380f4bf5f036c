# A cluster, and a small job that tries it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../cluster
  - ../jobs/bench
