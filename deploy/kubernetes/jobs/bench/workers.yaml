apiVersion: batch/v1
kind: Job
metadata:
  name: banyan-worker
spec:
  # Both are BANYAN_WORKERS.
  completions: 4
  parallelism: 4
  completionMode: Indexed
  # A rank is taken for as long as its last holder lives.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: FailJob  # Bad usage, or a bad input file.
        onExitCodes: {operator: In, values: [2]}
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    metadata:
      labels: {app.kubernetes.io/name: banyan, app.kubernetes.io/component: worker}
    spec:
      restartPolicy: Never
      containers:
        - name: worker
          image: banyan
          # A worker that is told to stop exits 0, which Kubernetes would take for its rank's completion.
          command:
            - sh
            - -c
            - trap 'kill $!; wait $!; exit 143' TERM; "$@" & wait $!
            - sh
          args: [banyan, worker, bench, --op=allreduce, --size=4MiB, --rounds=100, --compute=0.05]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: BANYAN_RANK
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
            - {name: BANYAN_JOB, value: bench}
            - {name: BANYAN_WORKERS, value: "4"}
            - {name: BANYAN_SHARDS, value: "2"}
            - {name: BANYAN_LISTEN, value: "[$(POD_IP)]:7440-7455"}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 16Gi}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        # A container's own has 64 MB, which is too little for NCCL, data loaders and subscribers.
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
