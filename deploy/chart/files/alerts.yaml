# A Prometheus rule file as it stands, and the body of the chart's PrometheusRule.
# Each signal is recorded for each workload, and then for each owner, by its worst replica.
# Summaries look up who is at fault with `query`. As a label it would restart the alert whenever
# the name changed. An alert's threshold ends its expression, where the chart can replace it.
groups:
  - name: reaper-workloads
    rules:
      # OpenShift's user workload monitoring moves a workload's namespace to exported_namespace.
      - record: reaper:owner:info
        expr: |-
          topk by (instance, cgroup) (1, max by (instance, cgroup, owner, owner_kind, owner_name) (
            label_join(
              label_replace(reaper_workload_info{owner_name!=""}, "namespace", "$1", "exported_namespace", "(.+)"),
              "owner", "/", "namespace", "owner_kind", "owner_name"
            )
          ))
      - record: reaper:finding:processes
        expr: |-
          reaper_finding_info * on (instance, cgroup, kind) group_left sum by (instance, cgroup, kind) (reaper_finding_processes)
          or reaper_finding_info * 0
      - record: reaper:finding:sum
        expr: |-
          sum by (owner, kind, culprit, at_fault, origin) (
            reaper:finding:processes * on (instance, cgroup) group_left (owner) reaper:owner:info
          )
          or (reaper:finding:processes unless on (instance, cgroup) reaper:owner:info)

      - record: reaper:signal:workload
        labels: {signal: reparents_per_minute}
        expr: |-
          sum without (cause) (rate(reaper_reparents_total{cause!="detached"}[5m])) * 60 > 0
          unless on (instance, cgroup) reaper_pod_gone
      - record: reaper:signal:workload
        labels: {signal: growing_zombies}
        expr: |-
          sum without (parentage) (reaper_zombies)
          and sum without (parentage) (delta(reaper_zombies[15m])) > 0
      # Each restart of a container is a new series, whose first value `increase` misses. On a new
      # target that value can be old. Older versions of reaper count refusals for a sandbox too.
      - record: reaper:signal:workload
        labels: {signal: forks_refused}
        expr: |-
          (
            increase(reaper_forks_refused_total{container!="POD"}[5m]) > 0
            or (
              (reaper_forks_refused_total{container!="POD"} > 0 unless reaper_forks_refused_total offset 5m)
              unless on (instance, cgroup) (
                reaper_forks_refused_total > 0
                and on (instance) (reaper_build_info unless on (instance) reaper_build_info offset 5m)
                unless on (instance) reaper_finding_processes{kind="pid-pressure", severity="critical"}
              )
            )
          )
          unless on (instance, cgroup) reaper_pod_gone
      # Under half of the limit, the work may well end first.
      - record: reaper:signal:workload
        labels: {signal: near_eta}
        expr: |-
          reaper_fork_refusal_eta_seconds and reaper_pids_current / reaper_pids_max >= 0.5
          unless on (instance, cgroup) reaper:signal:workload{signal="forks_refused"}
      - record: reaper:signal:workload
        labels: {signal: far_eta}
        expr: |-
          (
            (reaper_fork_refusal_eta_seconds < 3600 and reaper_pids_current / reaper_pids_max < 0.5)
            or (reaper_fork_refusal_eta_seconds >= 3600 and reaper_pids_current / reaper_pids_max >= 0.1)
          )
          unless on (instance, cgroup) reaper:signal:workload{signal="forks_refused"}
          unless on (instance, cgroup) reaper:owner:info{owner_kind=~"Job|CronJob"}
      - record: reaper:signal:workload
        labels: {signal: terminations}
        expr: |-
          sum without (action, result) (
            increase(reaper_actions_total{action="terminate", result=~"done|incomplete|failed"}[1h])
          ) > 0
      - record: reaper:signal:workload
        labels: {signal: abandoned}
        expr: |-
          sum without (kind, severity) (reaper_finding_processes{kind=~"abandoned", severity!="info"})
      - record: reaper:signal:workload
        labels: {signal: piled_up}
        expr: |-
          sum without (kind, severity) (reaper_finding_processes{kind=~"piling-up|multiplying", severity!="info"})
      - record: reaper:signal:workload
        labels: {signal: blocking}
        expr: |-
          sum without (kind, severity) (reaper_finding_processes{kind=~"lock-held|output-held", severity!="info"})
      - record: reaper:signal:workload
        labels: {signal: stops_ignored}
        expr: |-
          sum without (kind, severity) (reaper_finding_processes{kind=~"stop-ignored", severity!="info"})
      - record: reaper:signal:workload
        labels: {signal: misread_exits}
        expr: |-
          sum without (kind, severity) (reaper_finding_processes{kind=~"misread-exit", severity!="info"})

      - record: reaper:signal:max
        expr: |-
          max by (signal, cluster, job, namespace, owner, owner_kind, owner_name) (
            reaper:signal:workload{signal!~".*_eta"}
            * on (instance, cgroup) group_left (owner, owner_kind, owner_name) reaper:owner:info
          )
          or (reaper:signal:workload{signal!~".*_eta"} unless on (instance, cgroup) reaper:owner:info)
      - record: reaper:signal:min
        expr: |-
          min by (signal, cluster, job, namespace, owner, owner_kind, owner_name) (
            reaper:signal:workload{signal=~".*_eta"}
            * on (instance, cgroup) group_left (owner, owner_kind, owner_name) reaper:owner:info
          )
          or (reaper:signal:workload{signal=~".*_eta"} unless on (instance, cgroup) reaper:owner:info)

      # It must hold for longer than its window, so that one burst never fires it.
      - alert: ReaperReparentRateHigh
        expr: max without (signal) (reaper:signal:max{signal="reparents_per_minute"}) > 3
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//" "") $labels.cgroup }}
            orphans {{ $value | printf "%.0f" }} processes a minute.
            {{- with printf `sort_desc(reaper:finding:sum{owner=%q,instance=%q,cgroup=%q,kind!="pid-pressure"})` $labels.owner $labels.instance $labels.cgroup | query }}
            At fault: {{ or (first . | label "at_fault") (first . | label "culprit") }}.{{ with first . | label "origin" }} Source: {{ . }}.{{ end }}{{ end }}
          description: &status >-
            {{ if $labels.owner }}For the fix, run: kubectl reaper status {{ $labels.owner }}
            {{- else if and $labels.pod (printf `reaper_known_pods{instance=%q} > 0` $labels.instance | query) -}}
            For the fix, run: kubectl reaper status {{ or $labels.exported_namespace $labels.namespace }}/pod/{{ $labels.pod }}
            {{- else }}For the fix, run on {{ $labels.instance }}: reaper status{{ with $labels.pod }} {{ . }}{{ end }}{{ end }}
          runbook_url: docs/alerts.md#reaperreparentratehigh

      - alert: ReaperZombiesGrowing
        expr: max without (signal) (reaper:signal:max{signal="growing_zombies"}) >= 10
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//" "") $labels.cgroup }}
            has {{ $value | printf "%.0f" }} zombies, and rising.
            {{- with printf `sort_desc(reaper:finding:sum{owner=%q,instance=%q,cgroup=%q,kind=~"unreaped-.*"})` $labels.owner $labels.instance $labels.cgroup | query }}
            At fault: {{ or (first . | label "at_fault") (first . | label "culprit") }}.{{ end }}
          description: *status
          runbook_url: docs/alerts.md#reaperzombiesgrowing

      - alert: ReaperForksRefused
        expr: max without (signal) (reaper:signal:max{signal="forks_refused"}) > 0
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//" "") $labels.cgroup }}
            is at its PID limit, and forks are being refused.
            {{- with printf `sort_desc(reaper:finding:sum{owner=%q,instance=%q,cgroup=%q,kind="pid-pressure"})` $labels.owner $labels.instance $labels.cgroup | query }}
            At fault: {{ or (first . | label "at_fault") (first . | label "culprit") }}.{{ end }}
          description: *status
          runbook_url: docs/findings.md#pid-pressure

      - alert: ReaperForkRefusalSoon
        expr: max without (signal) (reaper:signal:min{signal="near_eta"}) < 3600
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//" "") $labels.cgroup }}
            will be refused forks in about {{ $value | humanizeDuration }}.
            {{- with printf `sort_desc(reaper:finding:sum{owner=%q,instance=%q,cgroup=%q,kind="pid-pressure"})` $labels.owner $labels.instance $labels.cgroup | query }}
            At fault: {{ or (first . | label "at_fault") (first . | label "culprit") }}.{{ end }}
          description: *status
          runbook_url: docs/findings.md#pid-pressure

      - alert: ReaperForkRefusalWithinADay
        expr: max without (signal) (reaper:signal:min{signal="far_eta"}) < 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//" "") $labels.cgroup }}
            will be refused forks in about {{ $value | humanizeDuration }}.
            {{- with printf `sort_desc(reaper:finding:sum{owner=%q,instance=%q,cgroup=%q,kind="pid-pressure"})` $labels.owner $labels.instance $labels.cgroup | query }}
            At fault: {{ or (first . | label "at_fault") (first . | label "culprit") }}.{{ end }}
          description: *status
          runbook_url: docs/findings.md#pid-pressure

      - alert: ReaperAbandonedTrees
        expr: max without (signal) (reaper:signal:max{signal="abandoned"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//" "") $labels.cgroup }}
            has {{ $value | printf "%.0f" }} abandoned processes.
            {{- with printf `sort_desc(reaper:finding:sum{owner=%q,instance=%q,cgroup=%q,kind="abandoned"})` $labels.owner $labels.instance $labels.cgroup | query }}
            At fault: {{ or (first . | label "at_fault") (first . | label "culprit") }}.{{ end }}
          description: *status
          runbook_url: docs/findings.md#abandoned

      - alert: ReaperProcessesPilingUp
        expr: max without (signal) (reaper:signal:max{signal="piled_up"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//" "") $labels.cgroup }}
            has {{ $value | printf "%.0f" }} processes that have piled up.
            {{- with printf `sort_desc(reaper:finding:sum{owner=%q,instance=%q,cgroup=%q,kind=~"piling-up|multiplying"})` $labels.owner $labels.instance $labels.cgroup | query }}
            At fault: {{ or (first . | label "at_fault") (first . | label "culprit") }}.{{ end }}
          description: *status
          runbook_url: docs/findings.md#piling-up

      - alert: ReaperOrphanBlocksOthers
        expr: max without (signal) (reaper:signal:max{signal="blocking"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//" "") $labels.cgroup }}
            has an orphan that keeps another process waiting for a lock or for output.
            {{- with printf `sort_desc(reaper:finding:sum{owner=%q,instance=%q,cgroup=%q,kind=~"lock-held|output-held"})` $labels.owner $labels.instance $labels.cgroup | query }}
            At fault: {{ or (first . | label "at_fault") (first . | label "culprit") }}.{{ end }}
          description: *status
          runbook_url: docs/findings.md#lock-held

      - alert: ReaperStopIgnored
        expr: max without (signal) (reaper:signal:max{signal="stops_ignored"}) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//" "") $labels.cgroup }}
            did not stop when asked, and was killed.
            {{- with printf `sort_desc(reaper:finding:sum{owner=%q,instance=%q,cgroup=%q,kind="stop-ignored"})` $labels.owner $labels.instance $labels.cgroup | query }}
            At fault: {{ or (first . | label "at_fault") (first . | label "culprit") }}.{{ end }}
          description: &history >-
            {{ if $labels.owner }}For the fix, run: kubectl reaper history {{ $labels.owner }}
            {{- else if and $labels.pod (printf `reaper_known_pods{instance=%q} > 0` $labels.instance | query) -}}
            For the fix, run: kubectl reaper history {{ or $labels.exported_namespace $labels.namespace }}/pod/{{ $labels.pod }}
            {{- else }}For the fix, run on {{ $labels.instance }}: reaper history{{ with $labels.pod }} {{ . }}{{ end }}{{ end }}
          runbook_url: docs/deaths.md#stop-ignored

      - alert: ReaperMisreadExit
        expr: max without (signal) (reaper:signal:max{signal="misread_exits"}) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//" "") $labels.cgroup }}
            took the failure of a process that it had only adopted for its own.
            {{- with printf `sort_desc(reaper:finding:sum{owner=%q,instance=%q,cgroup=%q,kind="misread-exit"})` $labels.owner $labels.instance $labels.cgroup | query }}
            At fault: {{ or (first . | label "at_fault") (first . | label "culprit") }}.{{ end }}
          description: *history
          runbook_url: docs/deaths.md#misread-exit

      - alert: ReaperEnforcingRepeatedly
        expr: max without (signal) (reaper:signal:max{signal="terminations"}) >= 5
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//" "") $labels.cgroup }}
            keeps leaking: reaper acted on it about {{ $value | printf "%.0f" }} times in an hour.
            {{- with printf `sort_desc(last_over_time(reaper:finding:sum{owner=%q,instance=%q,cgroup=%q,kind=~"abandoned|output-held|multiplying"}[1h]))` $labels.owner $labels.instance $labels.cgroup | query }}
            At fault: {{ or (first . | label "at_fault") (first . | label "culprit") }}.{{ end }}
          description: *history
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
          description: "For the cause, read its log, or run there: reaper doctor"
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
          description: "To find a fork storm, run there: reaper top"
          runbook_url: docs/alerts.md#reaperlosingevents

      # One bad file reaches every node, and is one alert.
      - alert: ReaperConfigRejected
        expr: count by (cluster, job) (reaper_config_last_reload_successful == 0) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: >-
            reaper's configuration file is bad. Nodes that run on an older one, and cannot restart: {{ $value }}.
          description: >-
            For the mistake, run{{ with query `reaper_config_last_reload_successful == 0` }} on {{ first . | label "instance" }}{{ end }}: reaper doctor
          runbook_url: docs/alerts.md#reaperconfigrejected
