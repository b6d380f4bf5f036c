# Gives the first pod the name at which the others meet it.
apiVersion: v1
kind: Service
metadata:
  name: banyan-trainer
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: banyan, app.kubernetes.io/component: trainer}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: banyan-trainer
spec:
  # Both are PET_NNODES and BANYAN_SHARDS.
  completions: 16
  parallelism: 16
  completionMode: Indexed
  podReplacementPolicy: Failed
  backoffLimit: 48
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    metadata:
      labels: {app.kubernetes.io/name: banyan, app.kubernetes.io/component: trainer}
    spec:
      subdomain: banyan-trainer
      restartPolicy: Never
      terminationGracePeriodSeconds: 330
      initContainers:
        # A sidecar: it outlives torchrun's restarts, and is stopped once torchrun has ended.
        - name: shard
          restartPolicy: Always
          image: banyan-pytorch
          command: [banyan, server, --stay]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: BANYAN_JOB, value: train}
            - {name: BANYAN_CHECKPOINT_DIR, value: /checkpoints/train}
            - {name: BANYAN_LISTEN, value: "[$(POD_IP)]:7430-7438"}
            - {name: BANYAN_SHARD_MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
            - {name: BANYAN_HTTP, value: "[$(POD_IP)]:7421"}
            - {name: BANYAN_HEALTH, value: "[$(POD_IP)]:7422"}
            - {name: BANYAN_SCHEDULER, value: "banyan-scheduler:7400"}
            - {name: BANYAN_TOKEN, valueFrom: {secretKeyRef: {name: banyan-token, key: token}}}
            - {name: BANYAN_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          ports:
            - {name: http, containerPort: 7421}
          livenessProbe:
            grpc: {port: 7422}
            timeoutSeconds: 5
          readinessProbe:
            grpc: {port: 7422, service: ready}
            periodSeconds: 2
          resources:
            requests: {cpu: "8", memory: 32Gi}
            limits: {memory: 128Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: checkpoints, mountPath: /checkpoints}
      containers:
        - name: trainer
          image: banyan-pytorch
          # The first pod hosts the meeting, whatever DNS says yet, and may be slow to pull its image.
          command:
            - sh
            - -c
            - exec torchrun --rdzv-conf "is_host=$((JOB_COMPLETION_INDEX == 0)),read_timeout=900,join_timeout=900" "$@"
            - sh
          args: [/opt/banyan/examples/ddp_hook.py]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            # torchrun's flags.
            - {name: PET_NNODES, value: "16"}
            - {name: PET_NPROC_PER_NODE, value: "8"}
            - {name: PET_MAX_RESTARTS, value: "3"}
            - {name: PET_RDZV_BACKEND, value: c10d}
            - {name: PET_RDZV_ID, value: train}
            - {name: PET_RDZV_ENDPOINT, value: "banyan-trainer-0.banyan-trainer:29400"}
            - {name: PET_LOCAL_ADDR, value: $(POD_IP)}
            - {name: HOME, value: /tmp}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
            - {name: BANYAN_JOB, value: train}
            - {name: BANYAN_SHARDS, value: "16"}
            - {name: BANYAN_LISTEN, value: "[$(POD_IP)]:7440-7455"}
          resources:
            requests: {cpu: "32", memory: 256Gi}
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: checkpoints
          persistentVolumeClaim: {claimName: banyan-checkpoints}
        # A container's own has 64 MB, which is too little for NCCL, data loaders and subscribers.
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 64Gi}
        - name: tmp
          emptyDir: {}
