# An ordinary application, which knows nothing of quorate. This one serves its config's files.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
spec:
  replicas: 2
  selector:
    matchLabels: { app: checkout }
  template:
    metadata:
      labels: { app: checkout }
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: checkout
          image: python:3.15-alpine
          command: [python3, -m, http.server, $(PORT), -d, $(QUORATE_CONFIG_DIR)]
          # The agent gives each generation's process its own values of these two.
          env:
            - { name: PORT, value: "8080" }
            - { name: QUORATE_CONFIG_DIR, value: /srv }
          ports: [{ name: http, containerPort: 8080 }]
          readinessProbe:
            httpGet: { port: http, path: / }
            periodSeconds: 2
          livenessProbe:
            httpGet: { port: http, path: / }
            timeoutSeconds: 5
          # Up to three generations run at once, each a process.
          resources:
            requests: { cpu: 100m, memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
