apiVersion: v1
kind: Service
metadata:
  name: banyan-scheduler
spec:
  selector: {app.kubernetes.io/name: banyan, app.kubernetes.io/component: scheduler}
  ports:
    - {name: control, port: 7400}
    - {name: http, port: 7401}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: banyan-scheduler
spec:
  # Two at once would each have some of a job's members.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: banyan, app.kubernetes.io/component: scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: banyan, app.kubernetes.io/component: scheduler}
    spec:
      # It waits for its jobs' checkpoints.
      terminationGracePeriodSeconds: 330
      containers:
        - name: scheduler
          image: banyan
          command: [banyan, scheduler]
          env:
            - {name: BANYAN_TOPOLOGY, value: /etc/banyan/topology.yaml}
            - {name: BANYAN_LISTEN, value: "0.0.0.0:7400"}
            - {name: BANYAN_HTTP, value: "0.0.0.0:7401"}
            - {name: BANYAN_HEALTH, value: "0.0.0.0:7402"}
          ports:
            - {name: control, containerPort: 7400}
            - {name: http, containerPort: 7401}
          livenessProbe:
            grpc: {port: 7402}
            timeoutSeconds: 5
          readinessProbe:
            grpc: {port: 7402, service: ready}
            periodSeconds: 2
          resources:
            requests: {cpu: "1", memory: 512Mi}
          volumeMounts:
            - {name: topology, mountPath: /etc/banyan, readOnly: true}
      volumes:
        - name: topology
          configMap: {name: banyan-topology}
