# One Deployment for each zone: copy it, and add a nodeSelector. Routers connect to the pods
# themselves, so there is no Service.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout-a
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: { app: checkout-a }
  template:
    metadata:
      labels: { app: checkout-a }
    spec:
      # Longer than the agent's 3s for routers, 20s for requests and 30s for the application.
      terminationGracePeriodSeconds: 60
      # The pod's own first process then reaps orphans.
      shareProcessNamespace: true
      automountServiceAccountToken: false
      # Or the Service named quorate would add variables that start with QUORATE_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: agent
          image: quorate:0.1.0
          command: [cp, /usr/local/bin/quorate, /opt/quorate/]
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: agent, mountPath: /opt/quorate }
      containers:
        - name: checkout
          # Your image, unchanged. The agent needs sh and glibc 2.36 or later in it.
          image: python:3.15-slim-bookworm
          command: [/opt/quorate/quorate]
          args:
            - agent
            - checkout
            - --name=$(POD_NAME)
            - --zone=a
            - --listen=$(POD_IP):7001
            - --admin=0.0.0.0:7002
            - --data-dir=/var/lib/quorate
            - --health=/
            - --
            # Your application. This one serves the bundle's files.
            - sh
            - -c
            - exec python3 -m http.server "$PORT" -b 127.0.0.1 -d "$QUORATE_CONFIG_DIR"
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
            - name: QUORATE_URL
              value: https://quorate.quorate.svc:9080
            - name: QUORATE_REGISTRY_CA
              value: /etc/quorate/ca.crt
            - name: QUORATE_TOKEN
              valueFrom: { secretKeyRef: { name: checkout-quorate, key: token } }
          ports:
            - { name: gate, containerPort: 7001 }
            - { name: admin, containerPort: 7002 }
          readinessProbe:
            httpGet: { port: admin, path: /readyz }
            periodSeconds: 2
          livenessProbe:
            httpGet: { port: admin, path: /healthz }
            timeoutSeconds: 5
          # Up to three generations run at once, each a process.
          resources:
            requests: { cpu: 100m, memory: 128Mi }
          securityContext: *restricted
          volumeMounts:
            - { name: agent, mountPath: /opt/quorate, readOnly: true }
            - { name: data, mountPath: /var/lib/quorate }
            - { name: ca, mountPath: /etc/quorate }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: agent, emptyDir: {} }
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        - name: ca
          secret:
            secretName: checkout-quorate
            items: [{ key: ca.crt, path: ca.crt }]
