apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: banyan-relay
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: banyan, app.kubernetes.io/component: relay}
  template:
    metadata:
      labels: {app.kubernetes.io/name: banyan, app.kubernetes.io/component: relay}
    spec:
      nodeSelector: {banyan/relay: "true"}
      containers:
        - name: relay
          image: banyan
          command: [banyan, relay]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: BANYAN_LISTEN, value: "[$(POD_IP)]:7410"}
            - {name: BANYAN_HTTP, value: "[$(POD_IP)]:7411"}
            - {name: BANYAN_HEALTH, value: "[$(POD_IP)]:7412"}
          ports:
            - {name: http, containerPort: 7411}
          livenessProbe:
            grpc: {port: 7412}
            timeoutSeconds: 5
          readinessProbe:
            grpc: {port: 7412, service: ready}
            periodSeconds: 2
          resources:
            requests: {cpu: "2", memory: 1536Mi}
            limits: {memory: 2Gi}
