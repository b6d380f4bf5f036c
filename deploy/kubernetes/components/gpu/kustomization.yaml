# Gives each worker of the base a GPU, and keeps its tensors there.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |-
      apiVersion: batch/v1
      kind: Job
      metadata:
        name: banyan-worker
      spec:
        template:
          spec:
            containers:
              - name: worker
                env:
                  - {name: BANYAN_DEVICE, value: cuda}
                  - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
                resources:
                  limits: {nvidia.com/gpu: 1}
