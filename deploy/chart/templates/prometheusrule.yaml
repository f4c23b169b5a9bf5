{{- if .Values.prometheusRule.enabled }}
{{- $values := .Values.prometheusRule }}
{{- $unused := $values.alerts | default dict | deepCopy }}
{{- $groups := (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- range $group := $groups }}
{{- $kept := list }}
{{- range $rule := $group.rules }}
{{- $own := get $unused ($rule.alert | default "") | default dict }}
{{- if $rule.alert }}
{{- $_ := unset $unused $rule.alert }}
{{- $_ = set $rule "labels" (mergeOverwrite dict $rule.labels ($values.alertLabels | default dict) ($own.labels | default dict)) }}
{{- with $own.for }}{{ $_ = set $rule "for" . }}{{ end }}
{{- if hasKey $own "threshold" }}
{{- if not (regexMatch "[<>]=? [0-9]+$" $rule.expr) }}{{ fail (printf "%s has no threshold" $rule.alert) }}{{ end }}
{{- $_ = set $rule "expr" (regexReplaceAll "[0-9]+$" $rule.expr (toString $own.threshold)) }}
{{- end }}
{{- with $values.docsUrl }}
{{- $_ = set $rule.annotations "runbook_url" (printf "%s/%s" (trimSuffix "/" .) (trimPrefix "docs/" $rule.annotations.runbook_url)) }}
{{- end }}
{{- end }}
{{- if dig "enabled" true $own }}{{ $kept = append $kept $rule }}{{ end }}
{{- end }}
{{- $_ := set $group "rules" $kept }}
{{- end }}
{{- with keys $unused }}{{ fail (printf "prometheusRule.alerts: there is no alert %s" (join ", " .)) }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "reaper.metadata" (list . "" $values.labels) }}
spec:
  {{- dict "groups" $groups | toYaml | nindent 2 }}
{{- end }}
