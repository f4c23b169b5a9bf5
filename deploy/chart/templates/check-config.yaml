{{- if and .Release.IsUpgrade .Values.config (dig "checkConfig" true .Values.AsMap) }}
{{- $hook := dict "helm.sh/hook" "pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $name := printf "%s-check" (include "reaper.name" . | trunc 57) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    {{- merge (dict "helm.sh/hook-weight" "-1") $hook | toYaml | nindent 4 }}
data:
  reaper.toml: |
    {{- include "reaper.config" . | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    {{- merge (dict "helm.sh/hook-output-log-policy" "hook-failed") $hook | toYaml | nindent 4 }}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      {{- include "reaper.placement" . | nindent 6 }}
      containers:
        - name: check
          {{- include "reaper.image" . | nindent 10 }}
          args: [doctor, --config-only, --access={{ include "reaper.access" . }}]
          {{- include "reaper.unprivileged" . | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts: [{name: config, mountPath: /etc/reaper, readOnly: true}]
      volumes: [{name: config, configMap: {name: {{ $name }}}}]
{{- end }}
