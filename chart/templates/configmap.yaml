{{- $config := include "moorage.config" . | fromJson }}
{{- if $config }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "moorage.metadata" . | nindent 2 }}
data:
  {{- range $name, $content := $config }}
  {{ quote $name }}: {{ ternary $content (toYaml $content) (kindIs "string" $content) | toJson }}
  {{- end }}
{{- end }}
