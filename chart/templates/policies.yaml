{{- $wanted := .Values.admissionPolicies | default dict }}
{{- if and (not .Values.shadow) (or $wanted.setSchedulerName $wanted.suspendJobs $wanted.requireSchedulerName) }}
{{- if and $wanted.suspendJobs (not (include "moorage.features" . | splitList "," | has "queueing")) }}
{{- fail "admissionPolicies.suspendJobs needs queueing in enable, or nothing would resume the jobs" }}
{{- end }}
{{- $jobs := .Files.Get "jobs.yaml" | fromYaml }}
{{- $scheduler := first .Values.schedulerNames }}
{{- $prefix := printf "%s.%s" .Release.Name .Release.Namespace }}
{{- $api := "admissionregistration.k8s.io" }}
{{- $mutating := ternary "v1" "v1beta1" (.Capabilities.APIVersions.Has (print $api "/v1/MutatingAdmissionPolicy")) }}
{{- /* moorage's own pods must never wait for moorage. */}}
{{- $namespaces := dict
  "matchLabels" (dict "moorage.dev/scheduler" $scheduler)
  "matchExpressions" (list (dict
    "key" "kubernetes.io/metadata.name" "operator" "NotIn"
    "values" (list "kube-system" .Release.Namespace | uniq))) }}
{{- $pods := list (dict "apiGroups" (list "") "apiVersions" (list "v1") "operations" (list "CREATE") "resources" (list "pods")) }}
{{- $owners := "object.metadata.?ownerReferences.orValue([])" }}
{{- $notADaemon := printf "!%s.exists(o, o.apiVersion == 'apps/v1' && o.kind == 'DaemonSet')" $owners }}
{{- $policies := list }}

{{- if $wanted.setSchedulerName }}
{{- $policies = append $policies (dict "name" "scheduler-name" "type" "Mutating" "rules" $pods
  "when" (dict
    "not-a-daemon" $notADaemon
    "not-bound" "object.spec.?nodeName.orValue('') == ''"
    "names-no-scheduler" "object.spec.schedulerName == 'default-scheduler'")
  "patch" (printf "[JSONPatch{op: 'add', path: '/spec/schedulerName', value: %s}]" (toJson $scheduler))) }}
{{- end }}

{{- if $wanted.requireSchedulerName }}
{{- $policies = append $policies (dict "name" "require-scheduler-name" "type" "Validating" "rules" $pods
  "when" (dict
    "not-a-daemon" $notADaemon
    "not-bound" "object.spec.?nodeName.orValue('') == ''")
  "require" (printf "object.spec.schedulerName in %s" (toJson .Values.schedulerNames))) }}
{{- end }}

{{- if $wanted.suspendJobs }}
{{- range $jobs.suspend }}
{{- $when := dict
  "names-a-queue" "object.metadata.?labels[?'kueue.x-k8s.io/queue-name'].orValue('') != ''"
  "not-a-child" (printf "!%s.exists(o, o.?controller.orValue(false) && (o.apiVersion.split('/')[0] + '/' + o.kind) in %s)" $owners (toJson $jobs.parents)) }}
{{- $policies = append $policies (dict "name" (print "suspend-" .name) "type" "Mutating" "rules" .rules
  "when" (merge $when .when) "patch" .patch) }}
{{- end }}
{{- end }}

{{- range $policies }}
{{- $version := ternary $mutating "v1" (eq .type "Mutating") }}
{{- $name := printf "%s.%s" .name $prefix }}
---
apiVersion: {{ $api }}/{{ $version }}
kind: {{ .type }}AdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "moorage.labels" $ | nindent 4 }}
spec:
  matchConstraints:
    namespaceSelector: {{ toJson $namespaces }}
    resourceRules: {{ toJson .rules }}
  matchConditions:
    {{- range $condition, $expression := .when }}
    - name: {{ $condition }}
      expression: {{ toJson $expression }}
    {{- end }}
  {{- if .patch }}
  # A job that is not suspended here is suspended on sight, so that need not refuse it.
  failurePolicy: {{ ternary "Ignore" "Fail" (hasPrefix "suspend-" .name) }}
  reinvocationPolicy: IfNeeded
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: {{ toJson .patch }}
  {{- else }}
  validations:
    - expression: {{ toJson .require }}
      message: {{ printf "pods in this namespace are scheduled by moorage; set spec.schedulerName to %s" $scheduler | quote }}
  {{- end }}
---
apiVersion: {{ $api }}/{{ $version }}
kind: {{ .type }}AdmissionPolicyBinding
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "moorage.labels" $ | nindent 4 }}
spec:
  policyName: {{ quote $name }}
  {{- if not .patch }}
  validationActions: [Deny]
  {{- end }}
{{- end }}
{{- end }}
