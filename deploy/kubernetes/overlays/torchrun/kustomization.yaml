# A cluster, and the PyTorch job.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../cluster
  - ../../jobs/torchrun
