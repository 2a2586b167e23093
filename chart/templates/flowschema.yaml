{{- /* An upgrade with --reuse-values can leave the value unset, which counts as true. */}}
{{- if and (not .Values.shadow) (ne (toString .Values.flowSchema) "false") }}
# Without it, the Lease's requests queue at workload-low behind moorage's own binds.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: moorage.{{ .Release.Namespace }}.{{ .Release.Name }}
  labels:
    {{- include "moorage.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 200
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: {{ .Release.Name | quote }}
            namespace: {{ .Release.Namespace | quote }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [create, get, update]
          namespaces: [{{ .Release.Namespace | quote }}]
{{- end }}
