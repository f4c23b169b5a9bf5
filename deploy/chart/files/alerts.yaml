# A Prometheus rule file as it stands, and the body of the chart's PrometheusRule.
# Summaries look the culprit up with `query`. As a label it would restart the alert whenever
# the name changed.
groups:
  - name: reaper-workloads
    rules:
      # It must hold for longer than its window, so that one burst never fires it.
      - alert: ReaperReparentRateHigh
        expr: sum without (cause) (rate(reaper_reparents_total{cause!="detached"}[5m])) * 60 > 3
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}/{{ end }}{{ or $labels.container $labels.cgroup }}
            orphans {{ $value | printf "%.0f" }} processes a minute.
            {{- with printf `reaper_finding_info{instance=%q,cgroup=%q,kind!="pid-pressure"}` $labels.instance $labels.cgroup | query }}
            Culprit: {{ first . | label "culprit" }}.{{ with first . | label "origin" }} Source: {{ . }}.{{ end }}{{ end }}
          runbook_url: docs/alerts.md#reaperreparentratehigh

      - alert: ReaperZombiesGrowing
        expr: |-
          sum without (parentage) (reaper_zombies) >= 10
          and sum without (parentage) (delta(reaper_zombies[15m])) > 0
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}/{{ end }}{{ or $labels.container $labels.cgroup }}
            has {{ $value | printf "%.0f" }} zombies, and rising.
            {{- with printf `reaper_finding_info{instance=%q,cgroup=%q,kind=~"unreaped-.*"}` $labels.instance $labels.cgroup | query }}
            Culprit: {{ first . | label "culprit" }}, which does not collect them.{{ end }}
          runbook_url: docs/alerts.md#reaperzombiesgrowing

      # A pod's sandbox never forks, but older versions of reaper count the pod's refusals for it too.
      - alert: ReaperForksRefused
        expr: increase(reaper_forks_refused_total{container!="POD"}[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}/{{ end }}{{ or $labels.container $labels.cgroup }}
            is at its PID limit, and forks are being refused.
            {{- with printf `reaper_finding_info{instance=%q,cgroup=%q,kind="pid-pressure"}` $labels.instance $labels.cgroup | query }}
            Culprit: {{ first . | label "culprit" }}.{{ end }}
          runbook_url: docs/findings.md#pid-pressure

      - alert: ReaperForkRefusalSoon
        expr: |-
          (
            reaper_fork_refusal_eta_seconds < 900
            or (reaper_fork_refusal_eta_seconds < 3600 and reaper_pids_current / reaper_pids_max >= 0.5)
          )
          unless ignoring (limit_cgroup) increase(reaper_forks_refused_total[5m]) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}/{{ end }}{{ or $labels.container $labels.cgroup }}
            will be refused forks in about {{ $value | humanizeDuration }}.
            {{- with printf `reaper_finding_info{instance=%q,cgroup=%q,kind="pid-pressure"}` $labels.instance $labels.cgroup | query }}
            Culprit: {{ first . | label "culprit" }}.{{ end }}
          runbook_url: docs/findings.md#pid-pressure

      - alert: ReaperForkRefusalWithinADay
        expr: |-
          (reaper_fork_refusal_eta_seconds >= 900 < 3600 and reaper_pids_current / reaper_pids_max < 0.5)
          or (reaper_fork_refusal_eta_seconds >= 3600 < 86400 and reaper_pids_current / reaper_pids_max >= 0.1)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}/{{ end }}{{ or $labels.container $labels.cgroup }}
            will be refused forks in about {{ $value | humanizeDuration }}.
            {{- with printf `reaper_finding_info{instance=%q,cgroup=%q,kind="pid-pressure"}` $labels.instance $labels.cgroup | query }}
            Culprit: {{ first . | label "culprit" }}.{{ end }}
          runbook_url: docs/findings.md#pid-pressure

      - alert: ReaperAbandonedTrees
        expr: sum without (kind, severity) (reaper_finding_processes{kind="abandoned", severity!="info"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}/{{ end }}{{ or $labels.container $labels.cgroup }}
            has {{ $value | printf "%.0f" }} abandoned processes.
            {{- with printf `reaper_finding_info{instance=%q,cgroup=%q,kind="abandoned"}` $labels.instance $labels.cgroup | query }}
            Culprit: {{ first . | label "culprit" }}, which died and left them running.{{ end }}
          runbook_url: docs/findings.md#abandoned

      - alert: ReaperEnforcingRepeatedly
        expr: |-
          sum without (action, result) (
            increase(reaper_actions_total{action="terminate", result=~"done|incomplete|failed"}[1h])
          ) >= 5
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}/{{ end }}{{ or $labels.container $labels.cgroup }}
            keeps leaking: reaper acted on it about {{ $value | printf "%.0f" }} times in an hour.
            {{- with printf `last_over_time(reaper_finding_info{instance=%q,cgroup=%q,kind=~"abandoned|output-held|multiplying"}[1h])` $labels.instance $labels.cgroup | query }}
            Culprit: {{ first . | label "culprit" }}.{{ end }}
          runbook_url: docs/alerts.md#reaperenforcingrepeatedly

  - name: reaper-daemon
    rules:
      - alert: ReaperDown
        expr: up{job="reaper"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            reaper on {{ $labels.instance }} does not answer, so leaks there go unseen.
          runbook_url: docs/alerts.md#reaperdown

      - alert: ReaperAbsent
        expr: absent(up{job="reaper"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            Prometheus has no target in the job "reaper", so leaks go unseen.
          runbook_url: docs/alerts.md#reaperabsent

      - alert: ReaperLosingEvents
        expr: increase(reaper_events_lost_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            reaper on {{ $labels.instance }} keeps losing kernel events, so its lineage has gaps.
          runbook_url: docs/alerts.md#reaperlosingevents
