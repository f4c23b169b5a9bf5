# A Prometheus rule file as it stands, and the body of the chart's PrometheusRule.
# Each signal is recorded for each workload, held over missed scrapes, and gathered by its subject:
# whoever gets the one alert. Summaries look up who is at fault with `query`. As a label it would
# restart the alert whenever the name changed. An alert's threshold ends its expression, where the
# chart can replace it. The order matters: a rule that reads a later one gets its last result.
groups:
  - name: reaper-workloads
    rules:
      - record: reaper:daemon:reporting
        expr: group by (instance) (reaper_build_info or reaper_workload_info)
      # The next run of a Job does the same again. A pod that a release has replaced does not.
      - record: reaper:pod:replaced
        expr: |-
          reaper_pod_gone
          and on (instance, cgroup) reaper_workload_info{owner_kind=~"Deployment|ReplicaSet|Rollout|StatefulSet|DaemonSet"}
      - record: reaper:finding:processes
        expr: |-
          reaper_finding_info * on (instance, cgroup, kind) group_left sum by (instance, cgroup, kind) (reaper_finding_processes)
          or reaper_finding_info * 0
      - record: reaper:zombies:at_fault
        expr: |-
          (sum without (parentage) (reaper_zombies) - reaper_zombies_excused or sum without (parentage) (reaper_zombies)) > 0

      # A short session or run is a new series, whose first value `rate` misses.
      - record: reaper:signal:workload
        labels: {signal: reparents_per_minute}
        expr: |-
          sum without (cause) (
            (
              reaper_lasting_reparents_total{cause!="detached", ignored=""}
              unless on (instance, cgroup) last_over_time(reaper_lasting_reparents_total{cause!="detached", ignored=""}[5m] offset 5m)
            ) / 5
            or rate(reaper_lasting_reparents_total{cause!="detached", ignored=""}[5m]) * 60
          ) > 0
          unless on (instance, cgroup) last_over_time(reaper:pod:replaced[5m])
      - record: reaper:signal:workload
        labels: {signal: growing_zombies}
        expr: reaper:zombies:at_fault and delta(reaper:zombies:at_fault[15m]) > 0
      # Older versions of reaper count refusals for a sandbox too.
      - record: reaper:signal:workload
        labels: {signal: forks_refused}
        expr: |-
          (
            increase(reaper_forks_refused_total{container!="POD"}[5m]) > 0
            # A restarted container is a new series too. On a new target, its first value can be old.
            or (
              reaper_forks_refused_total{container!="POD"} > 0
              unless on (instance, cgroup) last_over_time(reaper_forks_refused_total[5m] offset 5m)
              unless on (instance, cgroup) (
                reaper_forks_refused_total > 0
                and on (instance) (reaper_build_info unless on (instance) last_over_time(reaper_build_info[5m] offset 5m))
                unless on (instance, cgroup) (
                  reaper_finding_processes{kind="pid-pressure", severity="critical"}
                  or (reaper_finding_info{kind="pid-pressure"} unless on (instance, cgroup, kind) reaper_finding_processes)
                )
              )
            )
            # A container that has crashed waits for up to five minutes, and then does it again.
            or (
              max without (signal, of_instance, of_cgroup) (reaper:signal:held{signal="forks_refused", pod!=""})
              and on (instance, cgroup) last_over_time(reaper_workload_ended[5m])
              unless on (instance, namespace, pod) reaper_pod_gone
            )
          )
          unless on (instance, cgroup) (
            reaper_refusals_excused
            or last_over_time(reaper:pod:replaced[5m])
            # A restarted daemon has forgotten the workloads that have ended.
            or (last_over_time(reaper_refusals_excused{reason!="pending"}[5m]) unless on (instance, cgroup) reaper_forks_refused_total)
            or (reaper_forks_refused_total{cgroup="overflow"} and on (instance) reaper_shared_limit_eta_seconds == 0)
          )
      # Under half of the limit, the work may well end first.
      - record: reaper:signal:workload
        labels: {signal: near_eta}
        expr: |-
          reaper_fork_refusal_eta_seconds and reaper_pids_current / reaper_pids_max >= 0.5
          unless on (instance, cgroup) (reaper:signal:workload{signal="forks_refused"} or reaper_refusals_excused{reason="pending"})
          unless on (instance, namespace, pod) reaper:signal:workload{signal="forks_refused", pod!=""}
          unless on (instance, limit_cgroup) reaper_shared_limit_eta_seconds
      - record: reaper:signal:workload
        labels: {signal: far_eta}
        expr: |-
          (
            (reaper_fork_refusal_eta_seconds < 3600 and reaper_pids_current / reaper_pids_max < 0.5)
            or (reaper_fork_refusal_eta_seconds >= 3600 and reaper_pids_current / reaper_pids_max >= 0.1)
          )
          unless on (instance, cgroup) reaper:signal:workload{signal="forks_refused"}
          unless on (instance, cgroup) reaper_workload_info{owner_kind=~"Job|CronJob"}
          unless on (instance, limit_cgroup) reaper_shared_limit_eta_seconds == 0
      # A refusal counts at once, and a forecast after a minute.
      - record: reaper:signal:workload
        labels: {signal: shared_eta}
        expr: |-
          reaper_shared_limit_eta_seconds == 0
          or (
            reaper_shared_limit_eta_seconds and last_over_time(reaper_shared_limit_eta_seconds[2m] offset 1m)
            and on (instance, limit_cgroup) reaper_pids_current / reaper_pids_max >= 0.5
          )
      - record: reaper:signal:workload
        labels: {signal: terminations}
        expr: |-
          sum without (action, result) (
            increase(reaper_actions_total{action="terminate", result=~"done|incomplete|failed"}[1h])
          ) > 0
          unless on (instance, cgroup) last_over_time(reaper:pod:replaced[1h])
      - record: reaper:signal:workload
        labels: {signal: abandoned}
        expr: |-
          sum without (kind, severity) (reaper_finding_processes{kind="abandoned", severity!="info"})
      - record: reaper:signal:workload
        labels: {signal: piled_up}
        expr: |-
          sum without (kind, severity) (reaper_finding_processes{kind=~"piling-up|multiplying", severity!="info"})
      - record: reaper:signal:workload
        labels: {signal: blocking}
        expr: |-
          sum without (kind, severity) (reaper_finding_processes{kind=~"lock-held|output-held", severity!="info"})
      - record: reaper:signal:workload
        labels: {signal: stuck_exits}
        expr: |-
          sum without (kind, severity) (reaper_finding_processes{kind="stuck-exit", severity!="info"})
      - record: reaper:signal:workload
        labels: {signal: stops_ignored}
        expr: |-
          sum without (kind, severity) (reaper_finding_processes{kind="stop-ignored", severity!="info"})
      - record: reaper:signal:workload
        labels: {signal: misread_exits}
        expr: |-
          sum without (kind, severity) (reaper_finding_processes{kind="misread-exit", severity!="info"})

      # A scrape can fail or succeed while the rules above run, so this asks both before and after.
      - record: reaper:daemon:silent
        expr: |-
          last_over_time(reaper:daemon:reporting[10m])
          unless (reaper:daemon:reporting and on (instance) (reaper_build_info or reaper_workload_info))
      - record: reaper:daemon:info
        expr: |-
          reaper_daemon_info
          or on (instance) (reaper:daemon:info and on (instance) (reaper:daemon:silent or up{job="reaper"} == 0))
      # The signals, and the facts that summaries need. A daemon that is silent keeps its last ones.
      - record: reaper:signal:held
        expr: |-
          label_join(label_join(
            (
              reaper:signal:workload
              or reaper:finding:processes
              or label_replace(reaper_top_source_reparents, "fact", "source", "", "")
              or label_replace(reaper_shared_limit_holder_tasks, "fact", "holder", "", "")
            ) unless on (instance) reaper:daemon:silent,
          "of_instance", "", "instance"), "of_cgroup", "", "cgroup")
          or (reaper:signal:held and on (instance) reaper:daemon:silent)
          # Once it answers again, rates and findings need a moment.
          or on (signal, fact, kind, instance, cgroup) (
            reaper:signal:held and on (instance) (reaper:daemon:reporting and last_over_time(reaper:daemon:silent[2m]))
          )
          # Nobody can grow under a shared limit that refuses, and that has cured nobody.
          or on (signal, instance, cgroup) (
            reaper:signal:held{signal=~"near_eta|far_eta"}
            and on (instance) reaper_shared_limit_eta_seconds == 0
            and on (instance, cgroup) reaper_pids_max
            unless on (instance, limit_cgroup) reaper_shared_limit_eta_seconds
          )
      # OpenShift's user workload monitoring moves a workload's namespace to exported_namespace.
      - record: reaper:owner:info
        expr: |-
          topk by (instance, cgroup) (1, max by (instance, cgroup, pod, owner, owner_kind, owner_name) (
            label_join(
              label_replace(
                reaper_workload_info{owner_name!="", pod!=""}
                or on (instance, cgroup) last_over_time(reaper_workload_info{owner_name!="", pod!=""}[5m]),
                "namespace", "$1", "exported_namespace", "(.+)"
              ),
              "owner", "/", "namespace", "owner_kind", "owner_name"
            )
            or on (instance, cgroup) label_join(last_over_time(reaper_workload_info{owner_name!=""}[5m]), "owner", "", "owner_name")
          ))
          # A signal can outlast its workload's series.
          or on (instance, cgroup) (reaper:owner:info and on (instance, cgroup) reaper:signal:held)
      # Each keeps only the labels that its subject's next pod, container or session has too.
      - record: reaper:signal:subject
        expr: |-
          max by (signal, fact, kind, culprit, at_fault, origin, of_instance, of_cgroup, cluster, job, owner, owner_kind, owner_name, namespace) (
            reaper:signal:held * on (instance, cgroup) group_left (owner, owner_kind, owner_name) reaper:owner:info{pod!=""}
          )
          or max by (signal, fact, kind, culprit, at_fault, origin, of_instance, of_cgroup, cluster, job, owner, owner_kind, owner_name, instance) (
            reaper:signal:held * on (instance, cgroup) group_left (owner, owner_kind, owner_name) reaper:owner:info{pod=""}
          )
          # The containers of a pod share its PID limit.
          or on (signal, fact, kind, of_instance, of_cgroup) max without (cgroup, limit_cgroup, id, container) (
            reaper:signal:held{pod!="", signal=~"forks_refused|.*_eta"} or reaper:signal:held{pod!="", kind="pid-pressure"}
          )
          or on (signal, fact, kind, of_instance, of_cgroup) max without (cgroup, limit_cgroup, id) (reaper:signal:held{container!=""})
          or on (signal, fact, kind, of_instance, of_cgroup) max without (limit_cgroup) (reaper:signal:held{cgroup!=""})
          or reaper:signal:held{cgroup=""}

      - record: reaper:finding:sum
        expr: sum without (of_instance, of_cgroup) (reaper:signal:subject{kind!=""})
      - record: reaper:signal:min
        expr: min without (of_instance, of_cgroup) (reaper:signal:subject{signal=~".*_eta"})
      # Rates add up, and so does all else on a host. Of pods, the worst one counts.
      - record: reaper:signal:max
        expr: |-
          (
            sum without (of_instance, of_cgroup) (
              reaper:signal:subject{signal="reparents_per_minute"}
              or reaper:signal:subject{signal!~"|.*_eta", owner!="", instance!=""}
            )
            or max without (of_instance, of_cgroup) (reaper:signal:subject{signal!~"|.*_eta"})
          )
          # Whoever ReaperSharedLimit names gets no first alert of their own meanwhile.
          unless on (signal, owner, instance, namespace, pod, container, cgroup) (
            reaper:signal:subject{signal!~"|forks_refused"}
            and on (of_instance, of_cgroup) (
              reaper:signal:held{fact="holder"} and on (instance, limit, limit_cgroup) ALERTS{alertname="ReaperSharedLimit"}
            )
            unless on (owner, instance, namespace, pod, container, cgroup) ALERTS{alertname=~"Reaper.+", alertstate="firing"}
          )

      # It must hold for longer than its window, so that one burst never fires it.
      - alert: ReaperReparentRateHigh
        expr: max without (signal) (reaper:signal:max{signal="reparents_per_minute"}) > 3
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//|/$" "") $labels.cgroup }}
            orphans {{ $value | printf "%.0f" }} processes a minute.
            {{- $own := "" }}{{ range $name, $text := $labels }}{{ $own = printf "%s%s=%q," $own $name $text }}{{ end }}
            {{- with printf `sort_desc(reaper:signal:subject{%sfact="source"}) or on () reaper:finding:sum{%[1]skind!="pid-pressure"}` $own | query }}
            {{- with or (first . | label "at_fault") (first . | label "culprit") }} At fault: {{ . }}.{{ end }}
            {{- with first . | label "origin" }} Source: {{ . }}.{{ end }}{{ end }}
          description: &status >-
            {{ $own := "" }}{{ range $name, $text := $labels }}{{ $own = printf "%s%s=%q," $own $name $text }}{{ end }}
            {{- $node := $labels.instance }}{{ $verb := "status" }}
            {{- with printf `reaper:signal:subject{%ssignal!=""}` $own | query }}{{ $node = first . | label "of_instance" }}{{ end }}
            {{- range printf `reaper:signal:subject{%ssignal="forks_refused"}` $own | query }}
            {{- if printf `reaper_pod_gone{instance=%q,cgroup=%q}` .Labels.of_instance .Labels.of_cgroup | query }}{{ $verb = "history" }}{{ end }}{{ end }}
            {{- $daemon := printf `reaper:daemon:info{instance=%q}` $node | query }}
            {{- $pod := and $labels.pod (printf "%s/%s" (or $labels.exported_namespace $labels.namespace) $labels.pod) }}
            {{- if and (or $pod (not $labels.instance)) (or (not $daemon) (printf `reaper:daemon:info{instance=%q,sidecar="true"}` $node | query)) -}}
            For the fix, run: kubectl reaper {{ $verb }} {{ or $labels.owner (reReplaceAll "/" "/pod/" $pod) }}
            {{- else -}}
            {{ $run := printf "run as root on %s:" (reReplaceAll ":[0-9]+$" "" $node) }}
            {{- range $daemon }}{{ if .Labels.daemon_pod }}{{ $run = printf "run: kubectl exec -n %s %s -c reaper --" .Labels.daemon_namespace .Labels.daemon_pod }}{{ end }}{{ end -}}
            For the fix, {{ $run }} reaper {{ $verb }}
            {{- with or $labels.owner $pod $labels.container (reReplaceAll "^overflow$" "" $labels.cgroup) }}
            {{ reReplaceAll "'" `'\''` . | reReplaceAll `^(.*[^\w@:./-].*)$` "'$1'" }}{{ end }}{{ end }}
          runbook_url: docs/alerts.md#reaperreparentratehigh

      - alert: ReaperZombiesGrowing
        expr: max without (signal) (reaper:signal:max{signal="growing_zombies"}) >= 10
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//|/$" "") $labels.cgroup }}
            has {{ $value | printf "%.0f" }} zombies, and rising.
            {{- $own := "" }}{{ range $name, $text := $labels }}{{ $own = printf "%s%s=%q," $own $name $text }}{{ end }}
            {{- with printf `sort_desc(reaper:finding:sum{%skind=~"unreaped-.*"})` $own | query }}
            At fault: {{ or (first . | label "at_fault") (first . | label "culprit") }}.{{ end }}
          description: *status
          runbook_url: docs/alerts.md#reaperzombiesgrowing

      - alert: ReaperForksRefused
        expr: max without (signal) (reaper:signal:max{signal="forks_refused"}) > 0
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//|/$" "") $labels.cgroup }}
            is at its PID limit, and forks are being refused.
            {{- $own := "" }}{{ range $name, $text := $labels }}{{ $own = printf "%s%s=%q," $own $name $text }}{{ end }}
            {{- with printf `sort_desc(last_over_time(reaper:finding:sum{%skind="pid-pressure"}[15m]))` $own | query }}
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
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//|/$" "") $labels.cgroup }}
            will be refused forks in about {{ $value | humanizeDuration }}.
            {{- $own := "" }}{{ range $name, $text := $labels }}{{ $own = printf "%s%s=%q," $own $name $text }}{{ end }}
            {{- with printf `sort_desc(reaper:finding:sum{%skind="pid-pressure"})` $own | query }}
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
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//|/$" "") $labels.cgroup }}
            will be refused forks in about {{ $value | humanizeDuration }}.
            {{- $own := "" }}{{ range $name, $text := $labels }}{{ $own = printf "%s%s=%q," $own $name $text }}{{ end }}
            {{- with printf `sort_desc(reaper:finding:sum{%skind="pid-pressure"})` $own | query }}
            At fault: {{ or (first . | label "at_fault") (first . | label "culprit") }}.{{ end }}
          description: *status
          runbook_url: docs/findings.md#pid-pressure

      - alert: ReaperSharedLimit
        expr: max without (signal) (reaper:signal:min{signal="shared_eta"}) < 3600
        labels:
          severity: critical
        annotations:
          summary: >-
            On {{ $labels.instance }}, {{ $labels.limit }}{{ with $labels.limit_cgroup }} of {{ . }}{{ end }}
            {{ if eq $value 0.0 }}refuses forks{{ else }}will refuse forks in about {{ $value | humanizeDuration }}{{ end }}
            to all who share it.
            {{- with printf `sort_desc(reaper:signal:held{fact="holder",instance=%q,limit=%q,limit_cgroup=%q})` $labels.instance $labels.limit $labels.limit_cgroup | query }}
            Held by {{ range $place, $_ := . }}{{ if $place }}, {{ end }}{{ .Labels.holder }} ({{ .Value | printf "%.0f" }} tasks){{ end }}.
            {{- range . }}{{ with .Labels.at_fault }} At fault: {{ . }}.{{ end }}{{ end }}{{ end }}
          description: >-
            {{ $run := printf "run as root on %s:" (reReplaceAll ":[0-9]+$" "" $labels.instance) }}{{ $holder := "" }}
            {{- range printf `reaper:daemon:info{instance=%q,daemon_pod!=""}` $labels.instance | query }}
            {{- $run = printf "run: kubectl exec -n %s %s -c reaper --" .Labels.daemon_namespace .Labels.daemon_pod }}
            {{- if eq .Labels.sidecar "true" }}
            {{- with printf `sort_desc(reaper:signal:held{fact="holder",instance=%q,limit_cgroup=%q,holder=~"[a-z0-9.-]+(/[a-z0-9.-]+){2}"})` $labels.instance $labels.limit_cgroup | query }}
            {{- $run = "run: kubectl" }}{{ $holder = first . | label "holder" | printf " %s" }}{{ end }}{{ end }}{{ end -}}
            For the fix, {{ $run }} reaper status{{ $holder }}
          runbook_url: docs/alerts.md#reapersharedlimit

      - alert: ReaperAbandonedTrees
        expr: max without (signal) (reaper:signal:max{signal="abandoned"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//|/$" "") $labels.cgroup }}
            has {{ $value | printf "%.0f" }} abandoned processes.
            {{- $own := "" }}{{ range $name, $text := $labels }}{{ $own = printf "%s%s=%q," $own $name $text }}{{ end }}
            {{- with printf `sort_desc(reaper:finding:sum{%skind="abandoned"})` $own | query }}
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
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//|/$" "") $labels.cgroup }}
            has {{ $value | printf "%.0f" }} processes that have piled up.
            {{- $own := "" }}{{ range $name, $text := $labels }}{{ $own = printf "%s%s=%q," $own $name $text }}{{ end }}
            {{- with printf `sort_desc(reaper:finding:sum{%skind=~"piling-up|multiplying"})` $own | query }}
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
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//|/$" "") $labels.cgroup }}
            has an orphan that keeps another process waiting for a lock or for output.
            {{- $own := "" }}{{ range $name, $text := $labels }}{{ $own = printf "%s%s=%q," $own $name $text }}{{ end }}
            {{- with printf `sort_desc(reaper:finding:sum{%skind=~"lock-held|output-held"})` $own | query }}
            At fault: {{ or (first . | label "at_fault") (first . | label "culprit") }}.{{ end }}
          description: *status
          runbook_url: docs/findings.md#lock-held

      - alert: ReaperStuckExit
        expr: max without (signal) (reaper:signal:max{signal="stuck_exits"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//|/$" "") $labels.cgroup }}
            has a process that cannot finish its exit.
            {{- $own := "" }}{{ range $name, $text := $labels }}{{ $own = printf "%s%s=%q," $own $name $text }}{{ end }}
            {{- with printf `sort_desc(reaper:finding:sum{%skind="stuck-exit"})` $own | query }}
            At fault: {{ or (first . | label "at_fault") (first . | label "culprit") }}.{{ end }}
          description: *status
          runbook_url: docs/findings.md#stuck-exit

      - alert: ReaperStopIgnored
        expr: max without (signal) (reaper:signal:max{signal="stops_ignored"}) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//|/$" "") $labels.cgroup }}
            did not stop when asked, and was killed.
            {{- $own := "" }}{{ range $name, $text := $labels }}{{ $own = printf "%s%s=%q," $own $name $text }}{{ end }}
            {{- with printf `sort_desc(reaper:finding:sum{%skind="stop-ignored"})` $own | query }}
            At fault: {{ or (first . | label "at_fault") (first . | label "culprit") }}.{{ end }}
          description: &history >-
            {{ $own := "" }}{{ range $name, $text := $labels }}{{ $own = printf "%s%s=%q," $own $name $text }}{{ end }}
            {{- $node := $labels.instance }}
            {{- with printf `reaper:signal:subject{%ssignal!=""}` $own | query }}{{ $node = first . | label "of_instance" }}{{ end }}
            {{- $daemon := printf `reaper:daemon:info{instance=%q}` $node | query }}
            {{- $pod := and $labels.pod (printf "%s/%s" (or $labels.exported_namespace $labels.namespace) $labels.pod) }}
            {{- if and (or $pod (not $labels.instance)) (or (not $daemon) (printf `reaper:daemon:info{instance=%q,sidecar="true"}` $node | query)) -}}
            For the fix, run: kubectl reaper history {{ or $labels.owner (reReplaceAll "/" "/pod/" $pod) }}
            {{- else -}}
            {{ $run := printf "run as root on %s:" (reReplaceAll ":[0-9]+$" "" $node) }}
            {{- range $daemon }}{{ if .Labels.daemon_pod }}{{ $run = printf "run: kubectl exec -n %s %s -c reaper --" .Labels.daemon_namespace .Labels.daemon_pod }}{{ end }}{{ end -}}
            For the fix, {{ $run }} reaper history
            {{- with or $labels.owner $pod $labels.container (reReplaceAll "^overflow$" "" $labels.cgroup) }}
            {{ reReplaceAll "'" `'\''` . | reReplaceAll `^(.*[^\w@:./-].*)$` "'$1'" }}{{ end }}{{ end }}
          runbook_url: docs/deaths.md#stop-ignored

      - alert: ReaperMisreadExit
        expr: max without (signal) (reaper:signal:max{signal="misread_exits"}) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//|/$" "") $labels.cgroup }}
            took the failure of a process that it had only adopted for its own.
            {{- $own := "" }}{{ range $name, $text := $labels }}{{ $own = printf "%s%s=%q," $own $name $text }}{{ end }}
            {{- with printf `sort_desc(reaper:finding:sum{%skind="misread-exit"})` $own | query }}
            At fault: {{ or (first . | label "at_fault") (first . | label "culprit") }}.{{ end }}
          description: *history
          runbook_url: docs/deaths.md#misread-exit

      - alert: ReaperEnforcingRepeatedly
        expr: max without (signal) (reaper:signal:max{signal="terminations"}) >= 5
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.owner (printf "%s/%s/%s" $labels.namespace $labels.pod $labels.container | reReplaceAll "^//|/$" "") $labels.cgroup }}
            keeps leaking: reaper acted on it about {{ $value | printf "%.0f" }} times in an hour.
            {{- $own := "" }}{{ range $name, $text := $labels }}{{ $own = printf "%s%s=%q," $own $name $text }}{{ end }}
            {{- with printf `sort_desc(last_over_time(reaper:finding:sum{%skind=~"abandoned|output-held|multiplying"}[1h]))` $own | query }}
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
          description: >-
            {{ with printf `reaper:daemon:info{instance=%q,daemon_pod!=""}` $labels.instance | query -}}
            For the cause, run: kubectl logs -n {{ first . | label "daemon_namespace" }} {{ first . | label "daemon_pod" }} -c reaper
            {{- else }}For the cause, run as root on {{ reReplaceAll ":[0-9]+$" "" $labels.instance }}: reaper doctor --daemon{{ end }}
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

      # Nodes are known from kube-state-metrics, or from the kubelets. Some sorts can run no daemon.
      - record: reaper:node:info
        expr: |-
          label_join(
            group by (cluster, node) (kube_node_info{node!~"fargate-.*|virtual-.*"} or kubelet_node_name{node!~"fargate-.*|virtual-.*"})
            unless on (cluster, node) kube_node_info{os_image=~"Windows.*"},
            "instance", "", "node"
          )
      - record: reaper:node:without_daemon
        expr: |-
          reaper:node:info and last_over_time(reaper:node:info[5m] offset 15m)
          unless on (cluster, instance) last_over_time(up{job="reaper"}[15m])
          # Otherwise reaper is absent, or `instance` is not the node's name.
          and on (cluster) (reaper:node:info and on (cluster, instance) up{job="reaper"})
      - alert: ReaperNodeWithoutDaemon
        expr: count by (cluster) (last_over_time(reaper:node:without_daemon[2m])) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            Nodes where no reaper runs, so that leaks go unseen: {{ $value }}
            {{- range $place, $_ := printf `last_over_time(reaper:node:without_daemon{cluster=%q}[2m])` $labels.cluster | query | sortByLabel "node" }}
            {{- if lt $place 5 }}{{ if $place }},{{ else }}, such as{{ end }} {{ .Labels.node }}{{ end }}{{ end }}.
          description: "For the cause, run: kubectl describe daemonsets -A -l app.kubernetes.io/name=reaper"
          runbook_url: docs/alerts.md#reapernodewithoutdaemon

      # An API server that is out of reach stops every sidecar, and is one alert.
      - record: reaper:sidecar:down
        expr: |-
          max_over_time(reaper_known_pods[5m]) == 0 and last_over_time(reaper_known_pods[5m] offset 5m)
          and on (instance) reaper:daemon:info{sidecar="true"}
      - alert: ReaperSidecarDown
        expr: count by (cluster, job) (reaper:sidecar:down) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: >-
            Nodes where reaper's sidecar tells of no pods, so that Events, the plugin and rules by label do not work: {{ $value }}.
          description: >-
            {{ with query `reaper:daemon:info and on (instance) reaper:sidecar:down` | sortByLabel "instance" -}}
            For the cause, run: kubectl logs -n {{ first . | label "daemon_namespace" }} {{ first . | label "daemon_pod" }} -c kube{{ end }}
          runbook_url: docs/alerts.md#reapersidecardown

      - alert: ReaperLosingEvents
        expr: increase(reaper_events_lost_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            reaper on {{ $labels.instance }} keeps losing kernel events, so its lineage has gaps.
          description: >-
            {{ with printf `reaper:daemon:info{instance=%q,daemon_pod!=""}` $labels.instance | query -}}
            To find a fork storm, run: kubectl exec -it -n {{ first . | label "daemon_namespace" }} {{ first . | label "daemon_pod" }} -c reaper --
            {{- else }}To find a fork storm, run as root on {{ reReplaceAll ":[0-9]+$" "" $labels.instance }}:{{ end }} reaper top
          runbook_url: docs/alerts.md#reaperlosingevents

      # One bad file reaches every node, and is one alert.
      - alert: ReaperConfigRejected
        expr: count by (cluster, job) (last_over_time(reaper_config_last_reload_successful[5m]) == 0) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: >-
            reaper's configuration file is bad. Nodes that run on an older one, and cannot restart: {{ $value }}.
          description: >-
            {{ $node := "" }}{{ range query `last_over_time(reaper_config_last_reload_successful[5m]) == 0` }}{{ $node = .Labels.instance }}{{ end }}
            {{- with printf `reaper:daemon:info{instance=%q,daemon_pod!=""}` $node | query -}}
            For the mistake, run: kubectl exec -n {{ first . | label "daemon_namespace" }} {{ first . | label "daemon_pod" }} -c reaper --
            {{- else }}For the mistake, run as root on {{ reReplaceAll ":[0-9]+$" "" $node }}:{{ end }} reaper doctor
          runbook_url: docs/alerts.md#reaperconfigrejected
