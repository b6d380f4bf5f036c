# The PyTorch job, over RDMA.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../torchrun
components:
  - ../../components/rdma
patches:
  - target: {kind: Job}
    patch: |-
      - {op: add, path: /spec/template/spec/initContainers/0/resources/limits/rdma~1rdma_shared_device_a, value: 1}
      - {op: add, path: /spec/template/spec/initContainers/0/securityContext/capabilities/add, value: [IPC_LOCK]}
