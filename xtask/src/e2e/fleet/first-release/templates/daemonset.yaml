apiVersion: apps/v1
kind: DaemonSet
{{ include "reaper.metadata" (list . "" dict) }}
spec:
  selector:
    matchLabels:
      {{- include "reaper.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- merge (include "reaper.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- $checksum := dict "checksum/config" (include "reaper.config" . | sha256sum) }}
        {{- merge $checksum .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      # With this, the node's cgroups and container names are read through /proc/1/root.
      hostPID: true
      automountServiceAccountToken: false
      # A Service named reaper would otherwise set REAPER_* variables.
      enableServiceLinks: false
      {{- range $field := list "priorityClassName" "nodeSelector" "affinity" "tolerations" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: reaper
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [daemon]
          env:
            {{- with .Values.cgroup }}
            # A variable, so that it also confines the commands that `kubectl exec` runs.
            - name: REAPER_CGROUP
              value: {{ quote . }}
            {{- end }}
            - name: REAPER_LISTEN
              value: {{ printf "%s:%d" .Values.listen.address (int .Values.listen.port) | quote }}
          ports:
            - name: metrics
              containerPort: {{ .Values.listen.port }}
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
          # Patient, because a restart loses the lineage seen so far.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/reaper, readOnly: true}
            - {name: socket, mountPath: /run/reaper}
            - {name: audit, mountPath: /var/log/reaper}
      volumes:
        - name: config
          configMap:
            name: {{ include "reaper.name" . }}
        - name: socket
          emptyDir: {}
        - name: audit
          {{- with .Values.auditLogHostPath }}
          hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}
          {{- else }}
          emptyDir: {}
          {{- end }}
