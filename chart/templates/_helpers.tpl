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
{{- if and (without .Values.enable "queueing") .Values.nodePool }}
{{- fail "a release with a nodePool can enable only queueing; drop enable or nodePool" }}
{{- end }}
{{- ternary $known .Values.enable (has "all" .Values.enable) | uniq | join "," }}
{{- end }}

{{/* The configuration files by name, as JSON: the user's, and the shipped timeouts unless one of
     those is Kueue's Configuration. */}}
{{- define "moorage.config" -}}
{{- $files := deepCopy .Values.config }}
{{- $isQueueing := include "moorage.features" . | splitList "," | has "queueing" }}
{{- if and $isQueueing .Values.waitForPodsReady (not (toJson $files | contains "config.kueue.x-k8s.io")) }}
{{- $shipped := dict "apiVersion" "config.kueue.x-k8s.io/v1beta2" "kind" "Configuration" "waitForPodsReady" .Values.waitForPodsReady }}
{{- $files = merge $files (dict "wait-for-pods-ready.yaml" $shipped) }}
{{- end }}
{{- toJson $files }}
{{- end }}
