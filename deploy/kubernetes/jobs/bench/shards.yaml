apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: banyan-shard
spec:
  # The workers' BANYAN_SHARDS. Any beyond that stand by.
  replicas: 2
  podManagementPolicy: Parallel
  serviceName: banyan-shard
  selector:
    matchLabels: {app.kubernetes.io/name: banyan, app.kubernetes.io/component: shard}
  template:
    metadata:
      labels: {app.kubernetes.io/name: banyan, app.kubernetes.io/component: shard}
    spec:
      # It finishes the round, and writes a checkpoint.
      terminationGracePeriodSeconds: 330
      containers:
        - name: shard
          image: banyan
          # A StatefulSet would restart a server that exits with its job.
          command: [banyan, server, --stay]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: BANYAN_JOB, value: bench}
            - {name: BANYAN_CHECKPOINT_DIR, value: /checkpoints/bench}
            - {name: BANYAN_LISTEN, value: "[$(POD_IP)]:7430-7438"}
            - {name: BANYAN_SHARD_MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
            - {name: BANYAN_HTTP, value: "[$(POD_IP)]:7421"}
            - {name: BANYAN_HEALTH, value: "[$(POD_IP)]:7422"}
          ports:
            - {name: http, containerPort: 7421}
          livenessProbe:
            grpc: {port: 7422}
            timeoutSeconds: 5
          readinessProbe:
            grpc: {port: 7422, service: ready}
            periodSeconds: 2
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 16Gi}
          volumeMounts:
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - name: checkpoints
          persistentVolumeClaim: {claimName: banyan-checkpoints}
