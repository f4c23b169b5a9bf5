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

{{/* An upgrade with --reuse-values brings no new default, so newer values are read with `dig`. */}}
{{- define "reaper.access" -}}
{{ dig "access" "full" .Values.AsMap }}
{{- end }}

{{/* Empty if not. */}}
{{- define "reaper.hasSidecar" -}}
{{ if dig "kube" "enabled" false .Values.AsMap }}yes{{ end }}
{{- end }}

{{- define "reaper.serviceAccount" -}}
{{ dig "serviceAccount" "name" "" .Values.AsMap | default (include "reaper.name" .) }}
{{- end }}

{{- define "reaper.image" -}}
{{- $image := .Values.image -}}
{{- $version := $image.digest | empty | ternary (printf ":%s" ($image.tag | default .Chart.AppVersion)) (printf "@%s" $image.digest) -}}
image: {{ print $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* Where a pod with reaper's image can run. */}}
{{- define "reaper.placement" -}}
{{- $selector := .Values.nodeSelector | default dict | deepCopy }}
{{- with dig "architecture" "" .Values.AsMap }}
{{- $selector = merge $selector (dict "kubernetes.io/arch" .) }}
{{- end }}
{{- $fields := dict "nodeSelector" $selector "affinity" .Values.affinity "tolerations" .Values.tolerations "imagePullSecrets" .Values.image.pullSecrets -}}
automountServiceAccountToken: false
# A Service named reaper would otherwise set REAPER_* variables.
enableServiceLinks: false
{{- range $name, $value := $fields }}
{{- with $value }}
{{ dict $name . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "reaper.unprivileged" -}}
securityContext:
  runAsNonRoot: true
  # With hostPID, it could signal and read the processes of an id that images commonly use.
  runAsUser: 61847
  runAsGroup: 61847
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}
