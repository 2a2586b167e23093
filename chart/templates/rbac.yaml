{{- $all := .Files.Get "rules.yaml" | fromYaml }}
{{- $rules := $all.always }}
{{- range include "moorage.features" . | splitList "," | compact }}
{{- $rules = concat $rules (get $all.optional .) }}
{{- end }}
{{- /* Releases of one name in two namespaces must not share a ClusterRole. */}}
{{- $clusterName := printf "moorage:%s:%s" .Release.Namespace .Release.Name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "moorage.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
  labels:
    {{- include "moorage.labels" . | nindent 4 }}
rules:
  {{- ternary $all.shadow $rules .Values.shadow | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}
  labels:
    {{- include "moorage.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $clusterName }}
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- if not .Values.shadow }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "moorage.metadata" . | nindent 2 }}
rules:
  {{- toYaml $all.lease | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "moorage.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ .Release.Name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
