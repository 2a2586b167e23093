{{- define "moorage.selector" -}}
app.kubernetes.io/name: moorage
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "moorage.labels" -}}
{{ include "moorage.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "moorage.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "moorage.labels" . | nindent 2 }}
{{- end }}

{{/* The optional features that are on, joined by commas. */}}
{{- define "moorage.features" -}}
{{- $known := (.Files.Get "rules.yaml" | fromYaml).optional | keys | sortAlpha }}
{{- range .Values.enable }}
{{- if not (has . (append $known "all")) }}
{{- fail (printf "enable: there is no feature %q; choose from %s" . (append $known "all" | join ", ")) }}
{{- end }}
{{- end }}
{{- if and .Values.enable .Values.nodePool }}
{{- fail "a release with a nodePool runs only scheduling and reservations; drop enable or nodePool" }}
{{- end }}
{{- ternary $known .Values.enable (has "all" .Values.enable) | uniq | join "," }}
{{- end }}
