# When each alert fires, and what it says. `cargo xtask deploy` runs these.
rule_files: [../chart/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: steady orphaning fires, but not detaching, what is brief or ignored, a trickle or one burst
    interval: 1m
    input_series:
      - {series: 'reaper_lasting_reparents_total{instance="n1", cgroup="/a", namespace="shop", pod="web-1", container="app", cause="parent-killed"}', values: 0+6x30}
      - {series: 'reaper_lasting_reparents_total{instance="n1", cgroup="/a", namespace="shop", pod="web-1", container="app", cause="detached"}', values: 0+50x30}
      - {series: 'reaper_top_source_reparents{instance="n1", cgroup="/a", namespace="shop", pod="web-1", container="app", at_fault="monitor.js", origin="sh > sleep"}', values: 0+6x30}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/a", namespace="shop", pod="web-1", container="app", kind="abandoned", culprit="other", origin="other"}', values: 1x30}
      - {series: 'reaper_top_source_reparents{instance="n1", cgroup="/system.slice/ci.service", origin="make > cc"}', values: 0+10x30}
      - {series: 'reaper_reparents_total{instance="n1", cgroup="/brief", cause="parent-killed"}', values: 0+500x30}
      - {series: 'reaper_lasting_reparents_total{instance="n1", cgroup="/ignored", cause="parent-killed", ignored="true"}', values: 0+500x30}
      - {series: 'reaper_lasting_reparents_total{instance="n1", cgroup="/system.slice/ci.service", cause="parent-exited"}', values: 0+10x30}
      - {series: 'reaper_lasting_reparents_total{instance="n1", cgroup="/daemons", cause="detached"}', values: 0+500x30}
      - {series: 'reaper_lasting_reparents_total{instance="n1", cgroup="/trickle", cause="parent-killed"}', values: 0+2x30}
      - {series: 'reaper_lasting_reparents_total{instance="n1", cgroup="/burst", cause="parent-killed"}', values: 0x10 900x20}
    alert_rule_test:
      - {alertname: ReaperReparentRateHigh, eval_time: 9m}
      - alertname: ReaperReparentRateHigh
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, namespace: shop, pod: web-1, container: app}
            exp_annotations:
              summary: "shop/web-1/app orphans 6 processes a minute. At fault: monitor.js. Source: sh > sleep."
              description: "For the fix, run: kubectl reaper status shop/pod/web-1"
              runbook_url: docs/alerts.md#reaperreparentratehigh
          - exp_labels: {severity: warning, instance: n1, cgroup: /system.slice/ci.service}
            exp_annotations:
              summary: "/system.slice/ci.service orphans 10 processes a minute. Source: make > cc."
              description: "For the fix, run as root on n1: reaper status /system.slice/ci.service"
              runbook_url: docs/alerts.md#reaperreparentratehigh

  - name: growing zombies fire through a change of culprit, but not a plateau, a step, a restart or what is ignored
    interval: 1m
    input_series:
      - {series: 'reaper_zombies{instance="n1", cgroup="/a", container="web", parentage="adopted"}', values: 0+2x40}
      - {series: 'reaper_zombies{instance="n1", cgroup="/a", container="web", parentage="own"}', values: 1x40}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/a", container="web", kind="unreaped-orphans", culprit="sh"}', values: 1x24 stale}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/a", container="web", kind="unreaped-orphans", culprit="node"}', values: _x25 1x15}
      - {series: 'reaper_finding_info{instance="n0", cgroup="/a", container="web", kind="unreaped-orphans", culprit="elsewhere"}', values: 1x40}
      - {series: 'reaper_zombies{instance="n1", cgroup="/plateau", parentage="adopted"}', values: 500x40}
      - {series: 'reaper_zombies{instance="n1", cgroup="/ignored", parentage="adopted"}', values: 20+2x40}
      - {series: 'reaper_zombies_excused{instance="n1", cgroup="/ignored"}', values: 0+2x40}
      - {series: 'reaper_zombies{instance="n1", cgroup="/step", parentage="adopted"}', values: 0x15 90x25}
      - {series: 'reaper_zombies{instance="n1", cgroup="/restart", parentage="adopted"}', values: 40x15 0x25}
      - {series: 'reaper_zombies{instance="n1", cgroup="/restart", parentage="unknown"}', values: 0x15 40x25}
    alert_rule_test:
      - {alertname: ReaperZombiesGrowing, eval_time: 20m}
      - alertname: ReaperZombiesGrowing
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, container: web}
            exp_annotations:
              summary: "web has 57 zombies, and rising. At fault: node."
              description: "For the fix, run as root on n1: reaper status web"
              runbook_url: docs/alerts.md#reaperzombiesgrowing

  - name: the forecast warns, turns critical, and gives way to the refusals
    interval: 1m
    input_series:
      - {series: 'reaper_fork_refusal_eta_seconds{instance="n1", cgroup="/p/a", namespace="shop", pod="web-1", container="app", limit_cgroup="/p"}', values: 6000-60x100 0x20}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="/p/a", namespace="shop", pod="web-1", container="app"}', values: 0x100 5+5x19}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="/p/s", namespace="shop", pod="web-1", container="POD"}', values: 0x100 5+5x19}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/p/a", namespace="shop", pod="web-1", container="app", kind="pid-pressure", culprit="monitor.js"}', values: 1x120}
      - {series: 'reaper_pids_current{instance="n1", cgroup="/p/a", namespace="shop", pod="web-1", container="app", limit_cgroup="/p"}', values: 100+1x100 200x20}
      - {series: 'reaper_pids_max{instance="n1", cgroup="/p/a", namespace="shop", pod="web-1", container="app", limit_cgroup="/p"}', values: 200x120}
      - {series: 'reaper_fork_refusal_eta_seconds{instance="n1", cgroup="/empty", limit_cgroup="/empty"}', values: 40000x120}
      - {series: 'reaper_pids_current{instance="n1", cgroup="/empty", limit_cgroup="/empty"}', values: 30x120}
      - {series: 'reaper_pids_max{instance="n1", cgroup="/empty", limit_cgroup="/empty"}', values: 4915x120}
      - {series: 'reaper_fork_refusal_eta_seconds{instance="n1", cgroup="/far", limit_cgroup="/far"}', values: 200000x120}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="/long-ago"}', values: 214x120}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="/ignored"}', values: 0+5x120}
      - {series: 'reaper_refusals_excused{instance="n1", cgroup="/ignored", reason="ignored"}', values: 1x120}
    alert_rule_test:
      - alertname: ReaperForkRefusalWithinADay
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, namespace: shop, pod: web-1}
            exp_annotations:
              summary: "shop/web-1 will be refused forks in about 1h 20m 0s. At fault: monitor.js."
              description: "For the fix, run: kubectl reaper status shop/pod/web-1"
              runbook_url: docs/findings.md#pid-pressure
      - {alertname: ReaperForkRefusalSoon, eval_time: 20m}
      - {alertname: ReaperForkRefusalWithinADay, eval_time: 50m}
      - alertname: ReaperForkRefusalSoon
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, namespace: shop, pod: web-1}
            exp_annotations:
              summary: "shop/web-1 will be refused forks in about 50m 0s. At fault: monitor.js."
              description: "For the fix, run: kubectl reaper status shop/pod/web-1"
              runbook_url: docs/findings.md#pid-pressure
      - {alertname: ReaperForksRefused, eval_time: 100m}
      - {alertname: ReaperForkRefusalSoon, eval_time: 101m}
      - alertname: ReaperForksRefused
        eval_time: 101m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, namespace: shop, pod: web-1}
            exp_annotations:
              summary: "shop/web-1 is at its PID limit, and forks are being refused. At fault: monitor.js."
              description: "For the fix, run: kubectl reaper status shop/pod/web-1"
              runbook_url: docs/findings.md#pid-pressure

  - name: an abandoned tree fires, and quotes in its cgroup stay text
    interval: 1m
    input_series:
      - {series: 'reaper_finding_processes{instance="n1", cgroup="/a\"}\\x2d''$(id)", kind="abandoned", severity="warning"}', values: 11x10}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/a\"}\\x2d''$(id)", kind="abandoned", culprit="{{ daemon.js }}"}', values: 1x10}
      - {series: 'reaper_finding_processes{instance="n1", cgroup="/other", kind="unreaped-orphans", severity="warning"}', values: 3x10}
      - {series: 'reaper_finding_processes{instance="n1", cgroup="/wanted", kind="abandoned", severity="info"}', values: 1x10}
      - {series: 'reaper_finding_processes{instance="n1", cgroup="/cleaned", kind="abandoned", severity="warning"}', values: 4x2 stale}
    alert_rule_test:
      - alertname: ReaperAbandonedTrees
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, cgroup: '/a"}\x2d''$(id)'}
            exp_annotations:
              summary: '/a"}\x2d''$(id) has 11 abandoned processes. At fault: {{ daemon.js }}.'
              description: >-
                For the fix, run as root on n1: reaper status '/a"}\x2d'\''$(id)'
              runbook_url: docs/findings.md#abandoned

  - name: repeated enforcement fires after its finding has gone, but not dry runs or clean-ups by hand
    interval: 1m
    input_series:
      - {series: 'reaper_actions_total{instance="n1", cgroup="/a", container="web", action="terminate", result="done"}', values: 0x20 3x20 6x20}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/a", container="web", kind="abandoned", culprit="daemon.js"}', values: _x39 1 1 stale}
      - {series: 'reaper_actions_total{instance="n1", cgroup="/b", action="terminate", result="dry-run"}', values: 0+1x60}
      - {series: 'reaper_actions_total{instance="n1", cgroup="/b", action="terminate", result="refused"}', values: 0+1x60}
      - {series: 'reaper_actions_total{instance="n1", cgroup="/b", action="collect", result="done"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: ReaperEnforcingRepeatedly, eval_time: 30m}
      - alertname: ReaperEnforcingRepeatedly
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, container: web}
            exp_annotations:
              summary: "web keeps leaking: reaper acted on it about 6 times in an hour. At fault: daemon.js."
              description: "For the fix, run as root on n1: reaper history web"
              runbook_url: docs/alerts.md#reaperenforcingrepeatedly

  - name: a daemon that stays down or keeps losing events fires, but not a restart or one loss
    interval: 1m
    input_series:
      - {series: 'up{job="reaper", instance="n1"}', values: 1x5 0x15}
      - {series: 'up{job="reaper", instance="n2"}', values: 1x12 0 0 1x6}
      - {series: 'up{job="other", instance="n2"}', values: 0x20}
      - {series: 'reaper_events_lost_total{instance="n2"}', values: 0+9x20}
      - {series: 'reaper_events_lost_total{instance="n3"}', values: 0x11 4000x9}
    alert_rule_test:
      - {alertname: ReaperAbsent, eval_time: 14m}
      - alertname: ReaperDown
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, job: reaper, instance: n1}
            exp_annotations:
              summary: reaper on n1 does not answer, so leaks there go unseen.
              description: "For the cause, run as root on n1: reaper doctor --daemon"
              runbook_url: docs/alerts.md#reaperdown
      - alertname: ReaperLosingEvents
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n2}
            exp_annotations:
              summary: reaper on n2 keeps losing kernel events, so its lineage has gaps.
              description: "To find a fork storm, run as root on n2: reaper top"
              runbook_url: docs/alerts.md#reaperlosingevents

  - name: no target at all fires
    interval: 1m
    input_series:
      - {series: 'up{job="other", instance="n1"}', values: 1x15}
    alert_rule_test:
      - alertname: ReaperAbsent
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: reaper}
            exp_annotations:
              summary: Prometheus has no target in the job "reaper", so leaks go unseen.
              runbook_url: docs/alerts.md#reaperabsent

  - name: replicas on many nodes are one alert, by the worst of them
    interval: 1m
    input_series:
      - {series: 'reaper_workload_info{instance="n1", cgroup="/web1", namespace="shop", pod="web-1", container="app", owner_kind="Deployment", owner_name="web"}', values: 1x40}
      - {series: 'reaper_zombies{instance="n1", cgroup="/web1", namespace="shop", pod="web-1", container="app", parentage="adopted"}', values: 0+1x40}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/web1", namespace="shop", pod="web-1", container="app", kind="unreaped-orphans", id="f-1", culprit="chrome", at_fault="render.js"}', values: 1x40}
      - {series: 'reaper_workload_info{instance="n2", cgroup="/web2", namespace="shop", pod="web-2", container="app", owner_kind="Deployment", owner_name="web"}', values: 1x40}
      - {series: 'reaper_finding_processes{instance="n1", cgroup="/web1", kind="unreaped-orphans", severity="warning"}', values: 30x40}
      - {series: 'reaper_finding_processes{instance="n1", cgroup="/web1", kind="unreaped-children", severity="warning"}', values: 1x40}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/web1", kind="unreaped-children", culprit="a", at_fault="a"}', values: 1x40}
      - {series: 'reaper_zombies{instance="n2", cgroup="/web2", namespace="shop", pod="web-2", container="app", parentage="adopted"}', values: 0+2x40}
      - {series: 'reaper_finding_info{instance="n2", cgroup="/web2", namespace="shop", pod="web-2", container="app", kind="unreaped-orphans", id="f-2", culprit="chrome", at_fault="render.js"}', values: 1x40}
      - {series: 'reaper_workload_info{instance="n3", cgroup="/web3", namespace="shop", pod="web-3", container="app", owner_kind="Deployment", owner_name="web"}', values: 1x40}
      - {series: 'reaper_zombies{instance="n3", cgroup="/web3", namespace="shop", pod="web-3", container="app", parentage="adopted"}', values: 0+3x40}
      - {series: 'reaper_finding_info{instance="n3", cgroup="/web3", namespace="shop", pod="web-3", container="app", kind="unreaped-orphans", id="f-3", culprit="chrome", at_fault="render.js"}', values: 1x40}
    alert_rule_test:
      - alertname: ReaperZombiesGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, owner: shop/Deployment/web, owner_kind: Deployment, owner_name: web}
            exp_annotations:
              summary: "shop/Deployment/web has 90 zombies, and rising. At fault: render.js."
              description: "For the fix, run: kubectl reaper status shop/Deployment/web"
              runbook_url: docs/alerts.md#reaperzombiesgrowing

  - name: a crash loop at the limit fires, but not a deleted pod, a Job at a third, or old refusals on a new node
    interval: 1m
    input_series:
      - {series: 'reaper_build_info{instance="n1"}', values: 1x40}
      - {series: 'reaper_workload_info{instance="n1", cgroup="/web1", namespace="shop", pod="web-1", container="app", owner_kind="Deployment", owner_name="web"}', values: 1x40}
      - {series: 'reaper_workload_info{instance="n1", cgroup="/restarted", namespace="shop", pod="web-1", container="app", owner_kind="Deployment", owner_name="web"}', values: 1x40}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="/web1", namespace="shop", pod="web-1", container="app"}', values: _x10 3x5 stale}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="/restarted", namespace="shop", pod="web-1", container="app"}', values: _x14 3x5 stale}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/web1", namespace="shop", pod="web-1", container="app", kind="pid-pressure", at_fault="make"}', values: _x10 1x5}
      - {series: 'reaper_workload_info{instance="n1", cgroup="/gone1", namespace="shop", pod="gone-1", container="app", owner_kind="Deployment", owner_name="gone"}', values: 1x40}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="/gone1", namespace="shop", pod="gone-1", container="app"}', values: 0x10 9x5 stale}
      - {series: 'reaper_pod_gone{instance="n1", cgroup="/gone1", namespace="shop", pod="gone-1", container="app"}', values: _x12 1x4 stale}
      - {series: 'reaper_workload_info{instance="n1", cgroup="/report1", namespace="shop", pod="report-1", container="app", owner_kind="Job", owner_name="report"}', values: 1x40}
      - {series: 'reaper_fork_refusal_eta_seconds{instance="n1", cgroup="/report1", namespace="shop", pod="report-1", container="app"}', values: 2000-60x30}
      - {series: 'reaper_pids_current{instance="n1", cgroup="/report1", namespace="shop", pod="report-1", container="app"}', values: 30+1x30}
      - {series: 'reaper_pids_max{instance="n1", cgroup="/report1", namespace="shop", pod="report-1", container="app"}', values: 180x30}
      - {series: 'reaper_build_info{instance="new"}', values: _x10 1x30}
      - {series: 'reaper_finding_processes{instance="new", cgroup="/another", kind="pid-pressure", severity="critical"}', values: _x10 90x30}
      - {series: 'reaper_forks_refused_total{instance="new", cgroup="/long-ago"}', values: _x10 214x30}
    alert_rule_test:
      - alertname: ReaperForksRefused
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, owner: shop/Deployment/web, owner_kind: Deployment, owner_name: web}
            exp_annotations:
              summary: "shop/Deployment/web is at its PID limit, and forks are being refused. At fault: make."
              description: "For the fix, run: kubectl reaper status shop/Deployment/web"
              runbook_url: docs/findings.md#pid-pressure
      - {alertname: ReaperForkRefusalSoon, eval_time: 29m}
      - {alertname: ReaperForkRefusalWithinADay, eval_time: 29m}

  - name: each further kind fires, also where the namespace label was overwritten
    interval: 1m
    input_series:
      - {series: 'reaper_workload_info{instance="n1", cgroup="/web1", namespace="reaper", exported_namespace="shop", pod="web-1", container="app", owner_kind="Deployment", owner_name="web"}', values: 1x40}
      - {series: 'reaper_finding_processes{instance="n1", cgroup="/web1", namespace="reaper", exported_namespace="shop", pod="web-1", container="app", kind="piling-up", severity="warning"}', values: 12x20}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/web1", namespace="reaper", exported_namespace="shop", pod="web-1", container="app", kind="piling-up", at_fault="run.sh"}', values: 1x20}
      - {series: 'reaper_finding_processes{instance="n1", cgroup="/web1", namespace="reaper", exported_namespace="shop", pod="web-1", container="app", kind="lock-held", severity="warning"}', values: 12x20}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/web1", namespace="reaper", exported_namespace="shop", pod="web-1", container="app", kind="lock-held", at_fault="run.sh"}', values: 1x20}
      - {series: 'reaper_finding_processes{instance="n1", cgroup="/web1", namespace="reaper", exported_namespace="shop", pod="web-1", container="app", kind="stop-ignored", severity="warning"}', values: 12x20}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/web1", namespace="reaper", exported_namespace="shop", pod="web-1", container="app", kind="stop-ignored", at_fault="run.sh"}', values: 1x20}
      - {series: 'reaper_finding_processes{instance="n1", cgroup="/web1", namespace="reaper", exported_namespace="shop", pod="web-1", container="app", kind="misread-exit", severity="warning"}', values: 12x20}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/web1", namespace="reaper", exported_namespace="shop", pod="web-1", container="app", kind="misread-exit", at_fault="run.sh"}', values: 1x20}
      - {series: 'reaper_finding_processes{instance="n1", cgroup="/web1", namespace="reaper", exported_namespace="shop", pod="web-1", container="app", kind="stuck-exit", severity="warning"}', values: 1x20}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/web1", namespace="reaper", exported_namespace="shop", pod="web-1", container="app", kind="stuck-exit", at_fault="gdb"}', values: 1x20}
      - {series: 'reaper_finding_processes{instance="n1", cgroup="/idle", kind="stop-ignored", severity="info"}', values: 1x20}
    alert_rule_test:
      - alertname: ReaperProcessesPilingUp
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: reaper, owner: shop/Deployment/web, owner_kind: Deployment, owner_name: web}
            exp_annotations:
              summary: "shop/Deployment/web has 12 processes that have piled up. At fault: run.sh."
              description: "For the fix, run: kubectl reaper status shop/Deployment/web"
              runbook_url: docs/findings.md#piling-up
      - alertname: ReaperOrphanBlocksOthers
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: reaper, owner: shop/Deployment/web, owner_kind: Deployment, owner_name: web}
            exp_annotations:
              summary: "shop/Deployment/web has an orphan that keeps another process waiting for a lock or for output. At fault: run.sh."
              description: "For the fix, run: kubectl reaper status shop/Deployment/web"
              runbook_url: docs/findings.md#lock-held
      - alertname: ReaperStuckExit
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: reaper, owner: shop/Deployment/web, owner_kind: Deployment, owner_name: web}
            exp_annotations:
              summary: "shop/Deployment/web has a process that cannot finish its exit. At fault: gdb."
              description: "For the fix, run: kubectl reaper status shop/Deployment/web"
              runbook_url: docs/findings.md#stuck-exit
      - alertname: ReaperStopIgnored
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: reaper, owner: shop/Deployment/web, owner_kind: Deployment, owner_name: web}
            exp_annotations:
              summary: "shop/Deployment/web did not stop when asked, and was killed. At fault: run.sh."
              description: "For the fix, run: kubectl reaper history shop/Deployment/web"
              runbook_url: docs/deaths.md#stop-ignored
      - alertname: ReaperMisreadExit
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: reaper, owner: shop/Deployment/web, owner_kind: Deployment, owner_name: web}
            exp_annotations:
              summary: "shop/Deployment/web took the failure of a process that it had only adopted for its own. At fault: run.sh."
              description: "For the fix, run: kubectl reaper history shop/Deployment/web"
              runbook_url: docs/deaths.md#misread-exit

  - name: a rejected file is one alert
    interval: 1m
    input_series:
      - {series: 'reaper_config_last_reload_successful{job="reaper", instance="n1"}', values: 1x2 0x8}
      - {series: 'reaper_config_last_reload_successful{job="reaper", instance="n2"}', values: 1x10}
    alert_rule_test:
      - alertname: ReaperConfigRejected
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: reaper}
            exp_annotations:
              summary: "reaper's configuration file is bad. Nodes that run on an older one, and cannot restart: 1."
              description: "For the mistake, run as root on n1: reaper doctor"
              runbook_url: docs/alerts.md#reaperconfigrejected

  - name: a daemon in a pod is reached through kubectl, also while it is down
    interval: 1m
    input_series:
      - {series: 'up{job="reaper", instance="n1"}', values: 1x15 0x30}
      - {series: 'reaper_build_info{instance="n1"}', values: 1x15 stale}
      - {series: 'reaper_daemon_info{instance="n1", daemon_namespace="ops", daemon_pod="reaper-x2x9z", sidecar="false"}', values: 1x15 stale}
      - {series: 'reaper_config_last_reload_successful{instance="n1"}', values: 0x15 stale}
      - {series: 'reaper_events_lost_total{instance="n1"}', values: 0+9x15 stale}
    alert_rule_test:
      - alertname: ReaperConfigRejected
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "reaper's configuration file is bad. Nodes that run on an older one, and cannot restart: 1."
              description: "For the mistake, run: kubectl exec -n ops reaper-x2x9z -c reaper -- reaper doctor"
              runbook_url: docs/alerts.md#reaperconfigrejected
      - alertname: ReaperLosingEvents
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1}
            exp_annotations:
              summary: reaper on n1 keeps losing kernel events, so its lineage has gaps.
              description: "To find a fork storm, run: kubectl exec -it -n ops reaper-x2x9z -c reaper -- reaper top"
              runbook_url: docs/alerts.md#reaperlosingevents
      - alertname: ReaperDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: reaper, instance: n1}
            exp_annotations:
              summary: reaper on n1 does not answer, so leaks there go unseen.
              description: "For the cause, run: kubectl logs -n ops reaper-x2x9z -c reaper"
              runbook_url: docs/alerts.md#reaperdown

  - name: nodes with no daemon are one alert, but not a new node or one with Windows
    interval: 1m
    input_series:
      - {series: 'up{job="reaper", instance="n1"}', values: 1x30}
      - {series: 'kube_node_info{node="n1", instance="metrics"}', values: 1x30}
      - {series: 'kube_node_info{node="gpu-1", instance="metrics"}', values: 1x24 stale 1x5}
      - {series: 'kubelet_node_name{node="gpu-2", instance="10.0.0.2:10250"}', values: 1x30}
      - {series: 'kube_node_info{node="new", instance="metrics"}', values: _x15 1x15}
      - {series: 'kube_node_info{node="win", instance="metrics", os_image="Windows Server 2022"}', values: 1x30}
      - {series: 'kubelet_node_name{node="win", instance="10.0.0.3:10250"}', values: 1x30}
      - {series: 'up{job="reaper", instance="10.0.0.9:9847", cluster="by-address"}', values: 1x30}
      - {series: 'kube_node_info{node="n9", instance="metrics", cluster="by-address"}', values: 1x30}
    alert_rule_test:
      - {alertname: ReaperNodeWithoutDaemon, eval_time: 14m}
      - alertname: ReaperNodeWithoutDaemon
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Nodes where no reaper runs, so that leaks go unseen: 2, such as gpu-1, gpu-2."
              description: "For the cause, run: kubectl describe daemonsets -A -l app.kubernetes.io/name=reaper"
              runbook_url: docs/alerts.md#reapernodewithoutdaemon

  - name: dead sidecars are one alert, but not one that starts or was never asked for
    interval: 1m
    input_series:
      - {series: 'reaper_daemon_info{instance="n1", daemon_namespace="ops", daemon_pod="reaper-1", sidecar="true"}', values: 1x20}
      - {series: 'reaper_known_pods{instance="n1"}', values: 30x9 0x11}
      - {series: 'reaper_daemon_info{instance="n2", daemon_namespace="ops", daemon_pod="reaper-2", sidecar="true"}', values: 1x20}
      - {series: 'reaper_known_pods{instance="n2"}', values: 30x9 0x11}
      - {series: 'reaper_daemon_info{instance="new", daemon_namespace="ops", daemon_pod="reaper-3", sidecar="true"}', values: _x15 1x5}
      - {series: 'reaper_known_pods{instance="new"}', values: _x15 0 0 30x3}
      - {series: 'reaper_daemon_info{instance="host", sidecar="false"}', values: 1x20}
      - {series: 'reaper_known_pods{instance="host"}', values: 0x20}
    alert_rule_test:
      - {alertname: ReaperSidecarDown, eval_time: 13m}
      - alertname: ReaperSidecarDown
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Nodes where reaper's sidecar tells of no pods, so that Events, the plugin and rules by label do not work: 2."
              description: "For the cause, run: kubectl logs -n ops reaper-1 -c kube"
              runbook_url: docs/alerts.md#reapersidecardown
