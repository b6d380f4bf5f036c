# All the shards of a job write to one folder, so the storage class must serve many nodes at once.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: banyan-checkpoints
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
