apiVersion: v1
kind: Service
metadata:
  name: quorate
spec:
  selector: { app: quorate }
  ports:
    - { name: http, port: 80, targetPort: http }
    - { name: admin, port: 9080, targetPort: admin }
---
# Names each pod. A node is ready only once it has reached the leader, so names cannot wait for that.
apiVersion: v1
kind: Service
metadata:
  name: nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: quorate }
  ports:
    - { name: admin, port: 9080, targetPort: admin }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: quorate
spec:
  # Each pod would have a registry of its own. For more, use ../etcd.
  replicas: 1
  serviceName: nodes
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: quorate }
  template:
    metadata:
      labels: { app: quorate }
    spec:
      # Longer than drain_delay and the 25s of drain.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      # Or the Service named quorate would add variables that start with QUORATE_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: quorate
          image: quorate:0.1.0
          command: [/usr/local/bin/quorate]
          args:
            - serve
            - --name=$(POD_NAME)
            - --settings=/etc/quorate/settings/quorate.toml
            - --admin-cert=/etc/quorate/tls/tls.crt
            - --admin-key=/etc/quorate/tls/tls.key
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 9080 }
          readinessProbe:
            httpGet: { scheme: HTTPS, port: admin, path: /readyz }
            periodSeconds: 2
          livenessProbe:
            httpGet: { scheme: HTTPS, port: admin, path: /healthz }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: 500m, memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/quorate }
            - { name: admin, mountPath: /var/lib/quorate/admin.token, subPath: token }
            - { name: settings, mountPath: /etc/quorate/settings }
            - { name: tls, mountPath: /etc/quorate/tls }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: admin, secret: { secretName: quorate-admin } }
        - { name: settings, configMap: { name: quorate } }
        - { name: tls, secret: { secretName: quorate-tls } }
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
