# Generated from deploy/chart by `cargo xtask deploy`.
apiVersion: v1
kind: Namespace
metadata:
  name: reaper
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: reaper
  namespace: "reaper"
  labels:
    app.kubernetes.io/instance: reaper
    app.kubernetes.io/name: reaper
    app.kubernetes.io/version: 0.1.0
automountServiceAccountToken: false

---
apiVersion: v1
kind: ConfigMap
metadata:
  name: reaper
  namespace: "reaper"
  labels:
    app.kubernetes.io/instance: reaper
    app.kubernetes.io/name: reaper
    app.kubernetes.io/version: 0.1.0
data:
  reaper.toml: |
    [observe]
    zombie_grace = "15s"
    orphan_grace = "60s"

    [enforce]
    mode = "off" # "dry-run" logs what the rules would do; "on" does it

    # [[enforce.rule]]
    # action = "terminate"
    # kinds = ["abandoned"]
    # namespace = "shop"
    # name = "chrom*"
    # after = "60s"

---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: reaper
  namespace: "reaper"
  labels:
    app.kubernetes.io/instance: reaper
    app.kubernetes.io/name: reaper
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: reaper
      app.kubernetes.io/instance: "reaper"
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: reaper
        app.kubernetes.io/name: reaper
        app.kubernetes.io/version: 0.1.0
      annotations:
        kubectl.kubernetes.io/default-container: reaper
    spec:
      hostPID: true
      serviceAccountName: reaper
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      # A Service named reaper would otherwise set REAPER_* variables.
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/arch: amd64
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      containers:
        - name: reaper
          image: "localhost/reaper:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [daemon]
          # Variables, so that they also hold for the commands that `kubectl exec` runs.
          env:
            - {name: REAPER_ACCESS, value: full}
            - {name: REAPER_WATCH_CONFIG, value: "true"}
            - {name: REAPER_LOG_FORMAT, value: text}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: REAPER_POD, value: "$(POD_NAMESPACE)/$(POD_NAME)"}
            - name: REAPER_LISTEN
              value: "0.0.0.0:9847"
          ports:
            - name: metrics
              containerPort: 9847
          securityContext:
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          # Patient, because a restart leaves a gap in the lineage.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 32Mi
          volumeMounts:
            - {name: config, mountPath: /etc/reaper, readOnly: true}
            - {name: socket, mountPath: /run/reaper}
            - {name: state, mountPath: /var/lib/reaper}
            - {name: audit, mountPath: /var/log/reaper}
      volumes:
        - name: config
          configMap:
            name: reaper
        - name: socket
          emptyDir: {}
        - name: state
          hostPath: {path: "/var/lib/reaper", type: DirectoryOrCreate}
        - name: audit
          hostPath: {path: "/var/log/reaper", type: DirectoryOrCreate}
