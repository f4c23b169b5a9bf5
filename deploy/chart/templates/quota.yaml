{{- if and (contains "-gke" .Capabilities.KubeVersion.Version) (hasPrefix "system-" .Values.priorityClassName) }}
# GKE admits critical pods outside kube-system only under a quota.
apiVersion: v1
kind: ResourceQuota
{{ include "reaper.metadata" (list . "-critical" dict) }}
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
