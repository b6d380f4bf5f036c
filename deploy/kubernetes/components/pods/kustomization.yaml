# What all of Banyan's pods have in common. The first container of each is Banyan's.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - {name: banyan, newName: banyan}
  - {name: banyan-pytorch, newName: banyan-pytorch}
patches:
  - target: {kind: Deployment|DaemonSet|StatefulSet|Job}
    patch: |-
      - {op: add, path: /spec/template/spec/automountServiceAccountToken, value: false}
      # A Service's variables would start with BANYAN_, as flags do.
      - {op: add, path: /spec/template/spec/enableServiceLinks, value: false}
      - op: add
        path: /spec/template/spec/tolerations
        value: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      - op: add
        path: /spec/template/spec/securityContext
        value:
          runAsNonRoot: true
          runAsUser: 10001
          runAsGroup: 10001
          fsGroup: 10001
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
      - op: add
        path: /spec/template/spec/containers/0/securityContext
        value:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: BANYAN_SCHEDULER, value: "banyan-scheduler:7400"}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: BANYAN_TOKEN, valueFrom: {secretKeyRef: {name: banyan-token, key: token}}}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: BANYAN_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
