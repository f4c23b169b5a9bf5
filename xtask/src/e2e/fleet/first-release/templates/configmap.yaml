apiVersion: v1
kind: ConfigMap
{{ include "reaper.metadata" (list . "" dict) }}
data:
  reaper.toml: |
    {{- include "reaper.config" . | nindent 4 }}
