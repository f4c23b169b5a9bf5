{{- if .Values.prometheusRule.enabled }}
{{- $rules := .Files.Get "files/alerts.yaml" }}
{{- with .Values.prometheusRule.docsUrl }}
{{- $rules = replace "runbook_url: docs/" (printf "runbook_url: %s/" (trimSuffix "/" .)) $rules }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "reaper.metadata" (list . "" .Values.prometheusRule.labels) }}
spec:
  {{- $rules | trim | nindent 2 }}
{{- end }}
