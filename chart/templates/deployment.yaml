{{- $repository := required "set image.repository to where you pushed the image that the Dockerfile builds" .Values.image.repository }}
{{- $config := include "moorage.config" . | fromJson }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "moorage.metadata" . | nindent 2 }}
spec:
  replicas: {{ ternary (min 1 .Values.replicas) .Values.replicas .Values.shadow }}
  selector:
    matchLabels:
      {{- include "moorage.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "moorage.labels" . | nindent 8 }}
      annotations:
        # moorage reads its configuration once, so a change must replace the pods.
        checksum/config: {{ toJson $config | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      # Long enough for a leader to finish its writes and resign, at any --write-timeout.
      terminationGracePeriodSeconds: 90
      securityContext: {{ toJson .Values.podSecurityContext }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      affinity:
        {{- if .Values.affinity }}
        {{- toYaml .Values.affinity | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "moorage.selector" . | nindent 20 }}
        {{- end }}
      containers:
        - name: moorage
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --listen=:{{ .Values.port }}
            {{- range .Values.schedulerNames }}
            - {{ print "--scheduler-name=" . | quote }}
            {{- end }}
            {{- if .Values.shadow }}
            - --shadow
            {{- else }}
            - --lease-namespace={{ .Release.Namespace }}
            - --lease-name={{ .Release.Name }}
            {{- with include "moorage.features" . }}
            - --enable={{ . }}
            {{- end }}
            {{- if .Values.managementKubeconfigSecret }}
            - --management-kubeconfig=/etc/moorage-management/value
            {{- end }}
            {{- end }}
            {{- with .Values.nodePool }}
            - {{ print "--node-selector=" . | quote }}
            {{- end }}
            {{- with .Values.protectAfter }}
            - {{ print "--protect-after=" . | quote }}
            {{- end }}
            {{- range $name, $_ := $config }}
            - --config=/etc/moorage/{{ $name }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.port }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # TLS libraries take certificates as files.
            - {name: tmp, mountPath: /tmp}
            {{- if $config }}
            - {name: config, mountPath: /etc/moorage, readOnly: true}
            {{- end }}
            {{- if .Values.managementKubeconfigSecret }}
            - {name: management, mountPath: /etc/moorage-management, readOnly: true}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        {{- with .Values.managementKubeconfigSecret }}
        - name: management
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- if $config }}
        - name: config
          configMap:
            name: {{ .Release.Name | quote }}
        {{- end }}
