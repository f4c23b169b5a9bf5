image:
  # The name in the archive from `cargo xtask dist`. Set it to your registry's.
  repository: localhost/reaper
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., which then decides in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The image's. Nodes of another get no pod. Empty means all, for an image that has several.
architecture: amd64

# The most that reaper may do. `full` is a privileged pod. `observe` and `terminate` have only
# the capabilities that they need.
access: full

# A sidecar that tells the daemon of pods' owners and labels, posts Events on leaking pods, and
# answers `kubectl reaper`.
kube:
  enabled: false
  extraEnv: []
  resources:
    requests:
      cpu: 5m
      memory: 16Mi
    limits:
      memory: 128Mi

# The text of reaper.toml, as from `--set-file config=reaper.toml`.
# Empty means files/reaper.toml, which has enforcement off.
config: ""
# Have a Job check `config` before an upgrade, which fails if it is bad.
checkConfig: true

# text or json
logFormat: text
# For the daemon's container.
extraEnv: []

# Observe and act only below this cgroup directory, as the pod sees it:
# /proc/1/root/sys/fs/cgroup/kubepods.slice, say. Empty means the whole node.
cgroup: ""

# A directory on the node for the checkpoint and the history, so that they outlast the pod.
# Empty means that they end with the pod.
stateHostPath: /var/lib/reaper

# A directory on the node to mount at /var/log/reaper, so that the audit log outlasts the pod.
auditLogHostPath: /var/log/reaper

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
# The kubelet refuses other pods on a node that is short of PIDs.
priorityClassName: system-node-critical
podLabels: {}
podAnnotations: {}
maxUnavailable: 10%

serviceAccount:
  # Empty means one that the chart makes.
  name: ""
  annotations: {}

# Lets only `from` reach the metrics, which name the pods and programs of every namespace.
networkPolicy:
  enabled: false
  from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring

# These two need the Prometheus Operator. `labels` must satisfy its selectors.
podMonitor:
  enabled: false
  interval: 30s
  relabelings: []
  # To drop series on a large fleet; see docs/metrics.md.
  metricRelabelings: []
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # Where your copy of reaper's docs/ folder is served. Empty leaves the alerts' links relative.
  docsUrl: ""
  # For every alert.
  alertLabels: {}
  # By name, as in ReaperZombiesGrowing: {enabled: true, threshold: 50, for: 1h, labels: {severity: info}}
  alerts: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
