# Each alert is a notification of its own when it begins, and another when it ends. They are only
# counted, so the receiver is any address that answers.
route: {receiver: counted, group_by: ["..."], group_wait: 1s, group_interval: 1s}
receivers:
  - name: counted
    webhook_configs: [{url: "http://127.0.0.1:9090/api/v1/query?query=1"}]
