# A job of 4 workers and 2 shards, which checks every element that it gets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: banyan
resources:
  - ../checkpoints
  - shards.yaml
  - workers.yaml
components:
  - ../../components/pods
