{{- $name := include "reaper.name" . }}
{{- $account := include "reaper.serviceAccount" . }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $account "namespace" .Release.Namespace) }}
{{- if not (dig "serviceAccount" "name" "" .Values.AsMap) }}
apiVersion: v1
kind: ServiceAccount
{{ include "reaper.metadata" (list . "" dict) }}
  {{- with dig "serviceAccount" "annotations" dict .Values.AsMap }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
{{- if include "reaper.hasSidecar" . }}
{{- $wide := printf "%s-%s-kube" .Release.Namespace $name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $wide }}
  labels:
    {{- include "reaper.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $wide }}
  labels:
    {{- include "reaper.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $wide }}}
subjects: {{ toJson $subjects }}
{{- range $role := list "read" "clean" }}
---
# For people who use `kubectl reaper`. The chart binds it to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "reaper.metadata" (list $ (printf "-%s" $role) dict) }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/portforward{{ if eq $role "clean" }}, pods/exec{{ end }}], verbs: [get, create]}
{{- end }}
{{- end }}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "reaper.metadata" (list . "-scc" dict) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:privileged"}
subjects: {{ toJson $subjects }}
{{- end }}
