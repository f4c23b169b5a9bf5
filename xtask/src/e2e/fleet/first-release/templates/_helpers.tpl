{{- define "reaper.name" -}}
{{ contains "reaper" .Release.Name | ternary .Release.Name (printf "%s-reaper" .Release.Name) }}
{{- end }}

{{- define "reaper.selector" -}}
app.kubernetes.io/name: reaper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "reaper.labels" -}}
{{ include "reaper.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes a list: the root context, a suffix for the name, and more labels. */}}
{{- define "reaper.metadata" -}}
{{- $root := index . 0 -}}
metadata:
  name: {{ include "reaper.name" $root }}{{ index . 1 }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- merge (include "reaper.labels" $root | fromYaml) (index . 2) | toYaml | nindent 4 }}
{{- end }}

{{- define "reaper.config" -}}
{{ .Values.config | default (.Files.Get "files/reaper.toml") | trim }}
{{- end }}
