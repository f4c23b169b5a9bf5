{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
{{ include "reaper.metadata" (list . "-dashboard" .Values.dashboard.labels) }}
data:
  reaper.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
