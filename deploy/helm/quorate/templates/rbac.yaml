{{- $name := include "quorate.name" . }}
{{- $global := printf "%s-operator.%s.svc" $name .Release.Namespace }}
{{- range $account := list "operator" "router" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "quorate.metadata" (list $ $account) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "quorate.metadata" (list $ $account) | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-{{ $account }} }
subjects: [{ kind: ServiceAccount, name: {{ $name }}-{{ $account }}, namespace: {{ quote $.Release.Namespace }} }]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "quorate.metadata" (list . "router") | nindent 2 }}
rules:
  - { apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}-routes], verbs: [list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "quorate.metadata" (list . "operator") | nindent 2 }}
rules:
  # Kubernetes cannot limit `create` to a name.
  - { apiGroups: [""], resources: [configmaps, secrets], verbs: [create] }
  - { apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}-routes], verbs: [update] }
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-credentials, {{ $name }}-router]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}
rules:
  - { apiGroups: [quorate.dev], resources: [configrollouts], verbs: [list, watch] }
  - { apiGroups: [quorate.dev], resources: [configrollouts/status], verbs: [patch] }
  - { apiGroups: [""], resources: [configmaps, pods], verbs: [get, list, watch] }
  # To find Services that lead past the routers.
  - { apiGroups: [""], resources: [services], verbs: [list, watch] }
  # To learn a pod's identity and its zone.
  - { apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create] }
  - { apiGroups: [""], resources: [nodes], verbs: [get] }
  # To copy a workload's annotations to its pod template.
  - { apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [get, list, watch, patch] }
  # To replace a new StatefulSet's first pod, if that started without the agent and holds up the rest.
  - { apiGroups: [""], resources: [pods], verbs: [delete] }
  - { apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch] }
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $global }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $global }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $global }} }
subjects: [{ kind: ServiceAccount, name: {{ $name }}-operator, namespace: {{ quote .Release.Namespace }} }]
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
# Whoever may {{ $role }} a namespace may {{ $role }} its ConfigRollouts.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-{{ $role }}-configrollouts
  labels: { rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true" }
rules:
  - { apiGroups: [quorate.dev], resources: [configrollouts], verbs: [{{ $verbs }}] }
{{- end }}
