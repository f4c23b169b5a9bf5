# For a Prometheus in the cluster that the Prometheus Operator does not run.
# It adds no namespace, pod or container label: those belong to the workloads.
scrape_configs:
  - job_name: reaper
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - {role: pod, label: app.kubernetes.io/name=reaper}
    relabel_configs:
      - {action: keep, source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics}
      - {source_labels: [__meta_kubernetes_pod_node_name], target_label: instance}
