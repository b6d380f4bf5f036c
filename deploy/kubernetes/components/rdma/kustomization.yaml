# Gives relays, shards and workers the host's RDMA cards, through the shared device plugin.
#
# They run as root with no capability but IPC_LOCK. Kubernetes gives a process of another user none
# of the capabilities that it adds, and so leaves it the runtime's limit on locked memory, often
# 8 MiB. Where the runtime has LimitMEMLOCK=infinity, delete the last three operations.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: DaemonSet|StatefulSet|Job}
    patch: |-
      # A card's address belongs to the host's network.
      - {op: add, path: /spec/template/spec/hostNetwork, value: true}
      - {op: add, path: /spec/template/spec/dnsPolicy, value: ClusterFirstWithHostNet}
      - {op: add, path: /spec/template/spec/containers/0/resources/limits/rdma~1rdma_shared_device_a, value: 1}
      # The runtime's default profile forbids userfaultfd, without which no registration is cached.
      - {op: add, path: /spec/template/spec/containers/0/securityContext/seccompProfile, value: {type: Unconfined}}
      - {op: add, path: /spec/template/spec/containers/0/securityContext/capabilities/add, value: [IPC_LOCK]}
      - {op: replace, path: /spec/template/spec/securityContext/runAsNonRoot, value: false}
      - {op: replace, path: /spec/template/spec/securityContext/runAsUser, value: 0}
  - target: {kind: Namespace}
    patch: |-
      - {op: replace, path: /metadata/labels, value: {pod-security.kubernetes.io/enforce: privileged}}
  # Pods on the host's network come from their node's address, which no selector matches.
  - target: {kind: NetworkPolicy}
    patch: |-
      - {op: add, path: /spec/ingress/-, value: {ports: [{port: control}]}}
