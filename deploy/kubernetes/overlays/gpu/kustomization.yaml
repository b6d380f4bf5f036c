# The base, on GPUs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../components/gpu
patches:
  # A folder of its own, since a job that finds its last checkpoint has no round left to run.
  - target: {kind: StatefulSet}
    patch: |-
      - {op: test, path: /spec/template/spec/containers/0/env/2/name, value: BANYAN_CHECKPOINT_DIR}
      - {op: replace, path: /spec/template/spec/containers/0/env/2/value, value: /checkpoints/bench-gpu}
