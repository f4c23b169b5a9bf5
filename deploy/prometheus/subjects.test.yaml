# One cause is one alert, which holds still. ALERTS_FOR_STATE changes when an alert begins again.
rule_files: [../chart/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: missed scrapes neither end an alert, nor start one that was excused or over
    interval: 1m
    input_series:
      - &target {series: 'up{job="reaper", instance="n0"}', values: 1x70}
      - {series: 'reaper_build_info{instance="n1"}', values: 1x19 stale _x2 1x37}
      - {series: 'reaper_workload_info{instance="n1", cgroup="/w", namespace="shop", pod="web-1", container="app", owner_kind="Deployment", owner_name="web"}', values: 1x19 stale _x2 1x37}
      - {series: 'reaper_finding_processes{instance="n1", cgroup="/w", namespace="shop", pod="web-1", container="app", kind="abandoned", severity="warning"}', values: 4x19 stale _x2 4x17 stale}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/w", namespace="shop", pod="web-1", container="app", kind="abandoned", at_fault="node"}', values: 1x19 stale _x2 1x17 stale}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="/victim"}', values: 0+5x19 stale _x2 100+5x37}
      - {series: 'reaper_refusals_excused{instance="n1", cgroup="/victim", reason="shared"}', values: 1x19 stale _x2 1x37}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="/long-ago"}', values: 9x19 stale _x2 9x37}
      - {series: 'reaper_finding_processes{instance="n1", cgroup="/over", kind="abandoned", severity="warning"}', values: _x15 4x2 stale}
    alert_rule_test:
      - alertname: ReaperAbandonedTrees
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, owner: shop/Deployment/web, owner_kind: Deployment, owner_name: web}
            exp_annotations:
              summary: "shop/Deployment/web has 4 abandoned processes. At fault: node."
              description: "For the fix, run: kubectl reaper status shop/Deployment/web"
              runbook_url: docs/findings.md#abandoned
    promql_expr_test:
      - {expr: 'count(count_over_time(ALERTS{alertstate="firing"}[60m]))', eval_time: 60m, exp_samples: [{value: 1}]}
      - {expr: 'sum(changes(ALERTS_FOR_STATE{alertname="ReaperAbandonedTrees"}[60m]))', eval_time: 60m, exp_samples: [{value: 0}]}
      - {expr: ALERTS, eval_time: 42m, exp_samples: []}

  - name: the alerts of a node that has gone end after ten minutes
    interval: 1m
    input_series:
      - *target
      - {series: 'reaper_build_info{instance="n1"}', values: 1x10 stale}
      - {series: 'reaper_finding_processes{instance="n1", cgroup="/w", namespace="shop", pod="web-1", container="app", kind="abandoned", severity="warning"}', values: 4x10 stale}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 19m, exp_samples: [{value: 1}]}
      - {expr: ALERTS, eval_time: 22m, exp_samples: []}

  - name: with no sidecar, a crash loop at the limit is one alert until its pod goes
    interval: 1m
    input_series:
      - *target
      - {series: 'reaper_build_info{instance="n1"}', values: 1x70}
      - {series: 'reaper_daemon_info{instance="n1", daemon_namespace="ops", daemon_pod="reaper-x2x9z", sidecar="false"}', values: 1x70}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="/p/0", namespace="shop", pod="db-0", container="app"}', values: _x10 3x5 stale}
      - {series: 'reaper_workload_ended{instance="n1", cgroup="/p/0", namespace="shop", pod="db-0", container="app"}', values: _x11 1x4 stale}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/p/0", namespace="shop", pod="db-0", container="app", kind="pid-pressure", at_fault="make"}', values: _x10 1 stale}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="/p/1", namespace="shop", pod="db-0", container="app"}', values: _x18 3x5 stale}
      - {series: 'reaper_workload_ended{instance="n1", cgroup="/p/1", namespace="shop", pod="db-0", container="app"}', values: _x19 1x4 stale}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/p/1", namespace="shop", pod="db-0", container="app", kind="pid-pressure", at_fault="make"}', values: _x18 1 stale}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="/p/2", namespace="shop", pod="db-0", container="app"}', values: _x26 3x5 stale}
      - {series: 'reaper_workload_ended{instance="n1", cgroup="/p/2", namespace="shop", pod="db-0", container="app"}', values: _x27 1x4 stale}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/p/2", namespace="shop", pod="db-0", container="app", kind="pid-pressure", at_fault="make"}', values: _x26 1 stale}
      - {series: 'reaper_pod_gone{instance="n1", cgroup="/p/sandbox", namespace="shop", pod="db-0", container="POD"}', values: _x33 1x4 stale}
    alert_rule_test:
      - alertname: ReaperForksRefused
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, namespace: shop, pod: db-0}
            exp_annotations:
              summary: "shop/db-0 is at its PID limit, and forks are being refused. At fault: make."
              description: "For the fix, run: kubectl exec -n ops reaper-x2x9z -c reaper -- reaper status shop/db-0"
              runbook_url: docs/findings.md#pid-pressure
    promql_expr_test:
      - {expr: 'count(count_over_time(ALERTS{alertstate="firing"}[60m]))', eval_time: 60m, exp_samples: [{value: 1}]}
      - {expr: 'sum(changes(ALERTS_FOR_STATE{alertname="ReaperForksRefused"}[60m]))', eval_time: 60m, exp_samples: [{value: 0}]}
      - {expr: ALERTS, eval_time: 33m, exp_samples: []}

  - name: a CronJob's runs that fail at their limit between two scrapes are one alert
    interval: 1m
    input_series:
      - *target
      - {series: 'reaper_build_info{instance="n1"}', values: 1x40}
      - {series: 'reaper_daemon_info{instance="n1", daemon_namespace="ops", daemon_pod="reaper-x2x9z", sidecar="true"}', values: 1x40}
      - {series: 'reaper_workload_info{instance="n1", cgroup="/run0", namespace="shop", pod="report-0", container="app", owner_kind="CronJob", owner_name="report"}', values: _x10 1x4 stale}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="/run0", namespace="shop", pod="report-0", container="app"}', values: _x10 7x4 stale}
      - {series: 'reaper_pod_gone{instance="n1", cgroup="/run0", namespace="shop", pod="report-0", container="app"}', values: _x10 1x4 stale}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/run0", namespace="shop", pod="report-0", container="app", kind="pid-pressure", at_fault="xargs"}', values: _x10 1x4 stale}
      - {series: 'reaper_workload_info{instance="n1", cgroup="/run1", namespace="shop", pod="report-1", container="app", owner_kind="CronJob", owner_name="report"}', values: _x14 1x4 stale}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="/run1", namespace="shop", pod="report-1", container="app"}', values: _x14 7x4 stale}
      - {series: 'reaper_pod_gone{instance="n1", cgroup="/run1", namespace="shop", pod="report-1", container="app"}', values: _x14 1x4 stale}
      - {series: 'reaper_finding_info{instance="n1", cgroup="/run1", namespace="shop", pod="report-1", container="app", kind="pid-pressure", at_fault="xargs"}', values: _x14 1x4 stale}
    alert_rule_test:
      - alertname: ReaperForksRefused
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, owner: shop/CronJob/report, owner_kind: CronJob, owner_name: report}
            exp_annotations:
              summary: "shop/CronJob/report is at its PID limit, and forks are being refused. At fault: xargs."
              description: "For the fix, run: kubectl reaper history shop/CronJob/report"
              runbook_url: docs/findings.md#pid-pressure
    promql_expr_test:
      - {expr: 'count(count_over_time(ALERTS{alertstate="firing"}[30m]))', eval_time: 30m, exp_samples: [{value: 1}]}
      - {expr: 'sum(changes(ALERTS_FOR_STATE{alertname="ReaperForksRefused"}[30m]))', eval_time: 30m, exp_samples: [{value: 0}]}
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}

  - name: the rates of a user's short sessions add up to one alert
    interval: 1m
    input_series:
      - *target
      - {series: 'reaper_build_info{instance="db1:9847"}', values: 1x50}
      - {series: 'reaper_workload_info{instance="db1:9847", cgroup="/session-0.scope", owner_kind="User", owner_name="nagios"}', values: _x10 1x5 stale}
      - {series: 'reaper_lasting_reparents_total{instance="db1:9847", cgroup="/session-0.scope", cause="parent-killed"}', values: _x10 10x5 stale}
      - {series: 'reaper_workload_info{instance="db1:9847", cgroup="/session-1.scope", owner_kind="User", owner_name="nagios"}', values: _x12 1x5 stale}
      - {series: 'reaper_lasting_reparents_total{instance="db1:9847", cgroup="/session-1.scope", cause="parent-killed"}', values: _x12 10x5 stale}
      - {series: 'reaper_workload_info{instance="db1:9847", cgroup="/session-2.scope", owner_kind="User", owner_name="nagios"}', values: _x14 1x5 stale}
      - {series: 'reaper_lasting_reparents_total{instance="db1:9847", cgroup="/session-2.scope", cause="parent-killed"}', values: _x14 10x5 stale}
      - {series: 'reaper_workload_info{instance="db1:9847", cgroup="/session-3.scope", owner_kind="User", owner_name="nagios"}', values: _x16 1x5 stale}
      - {series: 'reaper_lasting_reparents_total{instance="db1:9847", cgroup="/session-3.scope", cause="parent-killed"}', values: _x16 10x5 stale}
      - {series: 'reaper_workload_info{instance="db1:9847", cgroup="/session-4.scope", owner_kind="User", owner_name="nagios"}', values: _x18 1x5 stale}
      - {series: 'reaper_lasting_reparents_total{instance="db1:9847", cgroup="/session-4.scope", cause="parent-killed"}', values: _x18 10x5 stale}
      - {series: 'reaper_workload_info{instance="db1:9847", cgroup="/session-5.scope", owner_kind="User", owner_name="nagios"}', values: _x20 1x5 stale}
      - {series: 'reaper_lasting_reparents_total{instance="db1:9847", cgroup="/session-5.scope", cause="parent-killed"}', values: _x20 10x5 stale}
      - {series: 'reaper_workload_info{instance="db1:9847", cgroup="/session-6.scope", owner_kind="User", owner_name="nagios"}', values: _x22 1x5 stale}
      - {series: 'reaper_lasting_reparents_total{instance="db1:9847", cgroup="/session-6.scope", cause="parent-killed"}', values: _x22 10x5 stale}
      - {series: 'reaper_workload_info{instance="db1:9847", cgroup="/session-7.scope", owner_kind="User", owner_name="nagios"}', values: _x24 1x5 stale}
      - {series: 'reaper_lasting_reparents_total{instance="db1:9847", cgroup="/session-7.scope", cause="parent-killed"}', values: _x24 10x5 stale}
      - {series: 'reaper_top_source_reparents{instance="db1:9847", cgroup="/session-7.scope", at_fault="check.sh", origin="check.sh > curl"}', values: _x24 10x5 stale}
    alert_rule_test:
      - alertname: ReaperReparentRateHigh
        eval_time: 24m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "db1:9847", owner: nagios, owner_kind: User, owner_name: nagios}
            exp_annotations:
              summary: "nagios orphans 6 processes a minute. At fault: check.sh. Source: check.sh > curl."
              description: "For the fix, run as root on db1: reaper status nagios"
              runbook_url: docs/alerts.md#reaperreparentratehigh
    promql_expr_test:
      - {expr: 'count(count_over_time(ALERTS{alertstate="firing"}[50m]))', eval_time: 50m, exp_samples: [{value: 1}]}
      - {expr: 'sum(changes(ALERTS_FOR_STATE{alertname="ReaperReparentRateHigh"}[50m]))', eval_time: 50m, exp_samples: [{value: 0}]}
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: a shared limit is one alert that names the holder, from the forecast to the fix
    interval: 1m
    input_series:
      - *target
      - {series: 'reaper_build_info{instance="n1"}', values: 1x29 stale 1x30}
      - {series: 'reaper_daemon_info{instance="n1", daemon_namespace="ops", daemon_pod="reaper-x2x9z", sidecar="true"}', values: 1x29 stale 1x30}
      - {series: 'reaper_shared_limit_eta_seconds{instance="n1", limit="pids.max", limit_cgroup="/k"}', values: _x10 600-60x9 0x9 stale 0x18 stale}
      - {series: 'reaper_shared_limit_holder_tasks{instance="n1", limit="pids.max", limit_cgroup="/k", cgroup="/k/hog", holder="lab/hog/app", at_fault="spawn.py"}', values: _x10 500+30x9 800x9 stale 800x18 stale}
      - {series: 'reaper_fork_refusal_eta_seconds{instance="n1", cgroup="/k/hog", namespace="lab", pod="hog", container="app", limit_cgroup="/k"}', values: _x10 600-60x9 0x9 stale 0x18 stale}
      - {series: 'reaper_pids_current{instance="n1", cgroup="/k/hog", namespace="lab", pod="hog", container="app", limit_cgroup="/k"}', values: _x10 700+30x9 1000x9 stale 1000x18 stale}
      - {series: 'reaper_pids_max{instance="n1", cgroup="/k/hog", namespace="lab", pod="hog", container="app", limit_cgroup="/k"}', values: _x10 1000x19 stale 1000x18 stale}
      - {series: 'reaper_finding_processes{instance="n1", cgroup="/k/hog", namespace="lab", pod="hog", container="app", kind="abandoned", severity="warning"}', values: _x10 500x19 stale 500x18 stale}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="/k/hog", namespace="lab", pod="hog", container="app"}', values: 0x19 5+5x9 stale 60+5x14 130x15}
      - {series: 'reaper_refusals_excused{instance="n1", cgroup="/k/hog", namespace="lab", pod="hog", container="app", reason="shared"}', values: _x20 1x9 stale 1x30}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="/k/victim", namespace="shop", pod="victim", container="app"}', values: 0x19 5+5x9 stale 60+5x14 130x15}
      - {series: 'reaper_refusals_excused{instance="n1", cgroup="/k/victim", namespace="shop", pod="victim", container="app", reason="shared"}', values: _x20 1x9 stale 1x30}
    alert_rule_test:
      - alertname: ReaperSharedLimit
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, limit: pids.max, limit_cgroup: /k}
            exp_annotations:
              summary: "On n1, pids.max of /k will refuse forks in about 5m 0s to all who share it. Held by lab/hog/app (650 tasks). At fault: spawn.py."
              description: "For the fix, run: kubectl reaper status lab/hog/app"
              runbook_url: docs/alerts.md#reapersharedlimit
      - alertname: ReaperSharedLimit
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, limit: pids.max, limit_cgroup: /k}
            exp_annotations:
              summary: "On n1, pids.max of /k refuses forks to all who share it. Held by lab/hog/app (800 tasks). At fault: spawn.py."
              description: "For the fix, run: kubectl reaper status lab/hog/app"
              runbook_url: docs/alerts.md#reapersharedlimit
    promql_expr_test:
      - {expr: 'count(count_over_time(ALERTS{alertstate="firing"}[60m]))', eval_time: 60m, exp_samples: [{value: 1}]}
      - {expr: 'sum(changes(ALERTS_FOR_STATE{alertname="ReaperSharedLimit"}[60m]))', eval_time: 60m, exp_samples: [{value: 0}]}
      - {expr: ALERTS, eval_time: 51m, exp_samples: []}

  - name: a victim's own forecast outlasts the refusals of a shared limit
    interval: 1m
    input_series:
      - *target
      - {series: 'reaper_shared_limit_eta_seconds{instance="n1", limit="pids.max", limit_cgroup="/k"}', values: _x20 0x9 stale}
      - {series: 'reaper_fork_refusal_eta_seconds{instance="n1", cgroup="/k/victim", namespace="shop", pod="victim", container="app", limit_cgroup="/k/victim"}', values: 40000x19 stale _x9 40000x10}
      - {series: 'reaper_pids_current{instance="n1", cgroup="/k/victim", namespace="shop", pod="victim", container="app", limit_cgroup="/k/victim"}', values: 30x19 stale _x9 30x10}
      - {series: 'reaper_pids_max{instance="n1", cgroup="/k/victim", namespace="shop", pod="victim", container="app", limit_cgroup="/k/victim"}', values: 100x19 stale _x9 100x10}
      - {series: 'reaper_pids_max{instance="n1", cgroup="/k/victim", namespace="shop", pod="victim", container="app", limit_cgroup="/k"}', values: _x20 1000x9 stale}
    promql_expr_test:
      - {expr: 'count(count_over_time(ALERTS{alertstate="firing"}[40m]))', eval_time: 40m, exp_samples: [{value: 2}]}
      - {expr: 'sum(changes(ALERTS_FOR_STATE{alertname="ReaperForkRefusalWithinADay"}[40m]))', eval_time: 40m, exp_samples: [{value: 0}]}

  - name: a refusal to the holder's neighbour in its pod is no forecast as well
    interval: 1m
    input_series:
      - *target
      - {series: 'reaper_build_info{instance="n1"}', values: 1x60}
      - {series: 'reaper_fork_refusal_eta_seconds{instance="n1", namespace="shop", pod="web-1", cgroup="/p/app", container="app"}', values: _x12 0x8 stale}
      - {series: 'reaper_pids_current{instance="n1", namespace="shop", pod="web-1", cgroup="/p/app", container="app"}', values: 100x30}
      - {series: 'reaper_pids_max{instance="n1", namespace="shop", pod="web-1", cgroup="/p/app", container="app"}', values: 100x30}
      - {series: 'reaper_forks_refused_total{instance="n1", namespace="shop", pod="web-1", cgroup="/p/proxy", container="proxy"}', values: 0x11 5+5x8 45x10}
    promql_expr_test:
      - {expr: 'count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[30m]))', eval_time: 30m, exp_samples: [{labels: '{alertname="ReaperForksRefused"}', value: 1}]}

  - name: nothing fires for a victim that a new daemon has forgotten, a victim in the overflow, or a name found later
    interval: 1m
    input_series:
      - *target
      - {series: 'reaper_build_info{instance="n1"}', values: 1x60}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="/victim"}', values: 0x11 9 9 stale}
      - {series: 'reaper_refusals_excused{instance="n1", cgroup="/victim", reason="shared"}', values: _x12 1 1 stale}
      - {series: 'reaper_shared_limit_eta_seconds{instance="n1", limit="pids.max", limit_cgroup="/k"}', values: _x12 0x5 stale}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="overflow"}', values: 0x11 9x20}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="/c", container="0123456789ab"}', values: 7x14 stale}
      - {series: 'reaper_forks_refused_total{instance="n1", cgroup="/c", container="web"}', values: _x15 7x15}
    promql_expr_test:
      - {expr: 'count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[30m]))', eval_time: 30m, exp_samples: [{labels: '{alertname="ReaperSharedLimit"}', value: 1}]}

  - name: a Job that has failed before a new node's first scrape fires
    interval: 1m
    input_series:
      - *target
      - {series: 'reaper_build_info{instance="n1"}', values: _x10 1x20}
      - {series: 'reaper_forks_refused_total{instance="n1", namespace="shop", pod="web-1", cgroup="/p/app", container="app"}', values: _x10 3x3 stale}
      - {series: 'reaper_finding_info{instance="n1", namespace="shop", pod="web-1", cgroup="/p/app", container="app", kind="pid-pressure"}', values: _x10 1x3 stale}
    promql_expr_test:
      - {expr: 'count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[30m]))', eval_time: 30m, exp_samples: [{labels: '{alertname="ReaperForksRefused"}', value: 1}]}

  - name: a rate and a finding are held until they can be known again
    interval: 1m
    input_series:
      - *target
      - {series: 'reaper_build_info{instance="n1"}', values: 1x17 stale _x5 1x20}
      - {series: 'reaper_lasting_reparents_total{instance="n1", namespace="shop", pod="web-1", cgroup="/p/app", container="app", cause="parent-killed"}', values: 0+20x17 stale _x5 480+20x20}
      - {series: 'reaper_finding_processes{instance="n1", namespace="shop", pod="web-1", cgroup="/p/app", container="app", kind="abandoned", severity="warning"}', values: 4x17 stale _x6 4x19}
    promql_expr_test:
      - {expr: 'sum(changes(ALERTS_FOR_STATE[40m]))', eval_time: 40m, exp_samples: [{value: 0}]}
      - {expr: 'count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[40m]))', eval_time: 40m, exp_samples: [{labels: '{alertname="ReaperAbandonedTrees"}', value: 1}, {labels: '{alertname="ReaperReparentRateHigh"}', value: 1}]}

  - name: a release ends the alert about repeated enforcement
    interval: 1m
    input_series:
      - *target
      - {series: 'reaper_build_info{instance="n1"}', values: 1x60}
      - {series: 'reaper_workload_info{instance="n1", namespace="shop", pod="web-1", cgroup="/p/app", container="app", owner_kind="Deployment", owner_name="web"}', values: 1x20 stale}
      - {series: 'reaper_pod_gone{instance="n1", namespace="shop", pod="web-1", cgroup="/p/app", container="app"}', values: _x16 1x4 stale}
      - {series: 'reaper_actions_total{instance="n1", namespace="shop", pod="web-1", cgroup="/p/app", container="app", action="terminate", result="done"}', values: 0+1x15 15x4 stale}
    promql_expr_test:
      - {expr: 'count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[40m]))', eval_time: 40m, exp_samples: [{labels: '{alertname="ReaperEnforcingRepeatedly"}', value: 1}]}
      - {expr: 'max_over_time(ALERTS[23m])', eval_time: 40m, exp_samples: []}
