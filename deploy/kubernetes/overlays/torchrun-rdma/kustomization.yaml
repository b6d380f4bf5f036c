# The PyTorch job, over RDMA.
#
# torchrun's store has no password, and runs what it is sent. So these pods stay off the host's
# network, and under the NetworkPolicy. Their cards' addresses come from a second network, which
# Multus attaches: give the name of your NetworkAttachmentDefinition in place of `rdma`.
#
# components/rdma says why they run as root.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../torchrun
patches:
  - target: {kind: DaemonSet|Job}
    patch: |-
      - {op: add, path: /spec/template/metadata/annotations, value: {k8s.v1.cni.cncf.io/networks: rdma}}
      - {op: add, path: /spec/template/spec/containers/0/resources/limits/rdma~1rdma_shared_device_a, value: 1}
      # The runtime's default profile forbids userfaultfd, without which no registration is cached.
      - {op: add, path: /spec/template/spec/containers/0/securityContext/seccompProfile, value: {type: Unconfined}}
      - {op: add, path: /spec/template/spec/containers/0/securityContext/capabilities/add, value: [IPC_LOCK]}
      - {op: replace, path: /spec/template/spec/securityContext/runAsNonRoot, value: false}
      - {op: replace, path: /spec/template/spec/securityContext/runAsUser, value: 0}
  - target: {kind: Job}
    patch: |-
      - {op: add, path: /spec/template/spec/initContainers/0/resources/limits/rdma~1rdma_shared_device_a, value: 1}
      - {op: add, path: /spec/template/spec/initContainers/0/securityContext/capabilities/add, value: [IPC_LOCK]}
      - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: NCCL_SOCKET_IFNAME, value: eth0}}
      # A NetworkPolicy covers only the first network, and the store listens on all of them.
      - op: add
        path: /spec/template/spec/initContainers/0
        value:
          name: firewall
          command:
            - /usr/sbin/nft
            - >-
              add table inet banyan;
              add chain inet banyan input { type filter hook input priority 0; };
              add rule inet banyan input iifname != { "lo", "eth0" } meta l4proto tcp drop
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
      - {op: copy, from: /spec/template/spec/containers/0/image, path: /spec/template/spec/initContainers/0/image}
  - target: {kind: Namespace}
    patch: |-
      - {op: replace, path: /metadata/labels, value: {pod-security.kubernetes.io/enforce: privileged}}
