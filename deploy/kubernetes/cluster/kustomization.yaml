# What all jobs share: the scheduler, the relays, the topology and the token.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: banyan
resources:
  - namespace.yaml
  - token.yaml
  - network-policy.yaml
  - scheduler.yaml
  - relays.yaml
configMapGenerator:
  # A change restarts the scheduler, which running jobs outlast.
  - name: banyan-topology
    files: [topology.yaml]
components:
  - ../components/pods
