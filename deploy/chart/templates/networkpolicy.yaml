{{- if dig "networkPolicy" "enabled" false .Values.AsMap }}
{{- $usual := dict "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" "monitoring")) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "reaper.metadata" (list . "" dict) }}
spec:
  podSelector:
    matchLabels:
      {{- include "reaper.selector" . | nindent 6 }}
  {{- if include "reaper.hasSidecar" . }}
  # The sidecar calls the API server, whose address the chart does not know.
  policyTypes: [Ingress]
  {{- else }}
  policyTypes: [Ingress, Egress]
  {{- end }}
  ingress:
    - ports: [{port: metrics}]
      from:
        {{- .Values.networkPolicy.from | default (list $usual) | toYaml | nindent 8 }}
{{- end }}
