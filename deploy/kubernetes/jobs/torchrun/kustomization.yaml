# A PyTorch job on 16 hosts with 8 GPUs each, with a shard in each worker pod.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: banyan
resources:
  - ../checkpoints
  - trainers.yaml
components:
  - ../../components/pods
