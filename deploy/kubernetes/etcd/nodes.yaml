apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: quorate
spec:
  replicas: 3
  template:
    spec:
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: quorate }
      containers:
        - name: quorate
          args:
            - serve
            - --name=$(POD_NAME)
            - --settings=/etc/quorate/settings/quorate.toml
            - --admin-cert=/etc/quorate/tls/tls.crt
            - --admin-key=/etc/quorate/tls/tls.key
            - --registry-ca=/etc/quorate/tls/ca.crt
            - --advertise=https://$(POD_NAME).nodes.quorate.svc:9080
            - --store=etcd://etcd-0.etcd:2379,etcd-1.etcd:2379,etcd-2.etcd:2379
            - --etcd-ca=/etc/quorate/etcd/ca.crt
            - --etcd-cert=/etc/quorate/etcd/tls.crt
            - --etcd-key=/etc/quorate/etcd/tls.key
          volumeMounts:
            - { name: etcd, mountPath: /etc/quorate/etcd }
      volumes:
        - { name: etcd, secret: { secretName: quorate-etcd } }
