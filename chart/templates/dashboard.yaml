{{- if (.Values.dashboard | default dict).enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ printf "%s-dashboard" .Release.Name | quote }}
  namespace: {{ .Values.dashboard.namespace | default .Release.Namespace | quote }}
  labels:
    {{- include "moorage.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  moorage.json: {{ .Files.Get "dashboard.json" | toJson }}
{{- end }}
