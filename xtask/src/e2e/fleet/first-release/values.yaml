image:
  # The name in the archive from `cargo xtask dist`. Set it to your registry's.
  repository: localhost/reaper
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The text of reaper.toml, as from `--set-file config=reaper.toml`.
# Empty means files/reaper.toml, which has enforcement off.
config: ""

# Observe and act only below this cgroup directory, as the pod sees it:
# /proc/1/root/sys/fs/cgroup/kubepods.slice, say. Empty means the whole node.
cgroup: ""

# A directory on the node to mount at /var/log/reaper, so that an audit log outlasts the pod.
auditLogHostPath: ""

listen:
  # "[::]" on an IPv6 cluster.
  address: 0.0.0.0
  port: 9847

# No CPU limit: a throttled daemon loses events just when forks are most frequent.
resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    memory: 256Mi

tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
priorityClassName: ""
podLabels: {}
podAnnotations: {}
maxUnavailable: 10%

# These two need the Prometheus Operator. `labels` must satisfy its selectors.
podMonitor:
  enabled: false
  interval: 30s
  # To drop series on a large fleet; see docs/metrics.md.
  metricRelabelings: []
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # Where your copy of reaper's docs/ folder is served. Empty leaves the alerts' links relative.
  docsUrl: ""

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
