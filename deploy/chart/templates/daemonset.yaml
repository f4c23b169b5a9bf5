{{- $access := include "reaper.access" . }}
{{- $hasSidecar := include "reaper.hasSidecar" . }}
{{- $logFormat := dig "logFormat" "text" .Values.AsMap }}
{{- /* Without privilege, the node's files may not be read through /proc/1/root. */}}
{{- $isBlind := ne $access "full" -}}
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
        {{- merge (dict "kubectl.kubernetes.io/default-container" "reaper") .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      hostPID: true
      serviceAccountName: {{ include "reaper.serviceAccount" . }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- include "reaper.placement" . | nindent 6 }}
      containers:
        - name: reaper
          {{- include "reaper.image" . | nindent 10 }}
          args: [daemon]
          # Variables, so that they also hold for the commands that `kubectl exec` runs.
          env:
            - {name: REAPER_ACCESS, value: {{ $access }}}
            - {name: REAPER_WATCH_CONFIG, value: "true"}
            - {name: REAPER_LOG_FORMAT, value: {{ $logFormat }}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: REAPER_POD, value: "$(POD_NAMESPACE)/$(POD_NAME)"}
            - name: REAPER_LISTEN
              value: {{ printf "%s:%d" .Values.listen.address (int .Values.listen.port) | quote }}
            {{- with .Values.cgroup }}
            - name: REAPER_CGROUP
              value: {{ $isBlind | ternary (regexReplaceAll "^/proc/1/root" . "/host") . | quote }}
            {{- end }}
            {{- if $isBlind }}
            - {name: REAPER_CGROUP_ROOT, value: /host/sys/fs/cgroup}
            {{- end }}
            {{- if $hasSidecar }}
            - {name: REAPER_KUBE_SOCKET, value: /run/reaper-kube/reaper.sock}
            {{- end }}
            {{- with dig "extraEnv" list .Values.AsMap }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.listen.port }}
          securityContext:
            {{- if eq $access "full" }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON{{ if eq $access "terminate" }}, KILL, SYS_PTRACE{{ end }}]
            seccompProfile: {type: RuntimeDefault}
            {{- if and (eq $access "terminate") (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}
            # The default profile lets a container signal only others under that same profile.
            appArmorProfile: {type: Unconfined}
            {{- end }}
            {{- end }}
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
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/reaper, readOnly: true}
            - {name: socket, mountPath: /run/reaper}
            - {name: state, mountPath: /var/lib/reaper}
            - {name: audit, mountPath: /var/log/reaper}
            {{- if $isBlind }}
            - {name: cgroups, mountPath: /host/sys/fs/cgroup, readOnly: true}
            - {name: container-names, mountPath: /var/log/containers, readOnly: true}
            {{- end }}
            {{- if $hasSidecar }}
            - {name: kube-socket, mountPath: /run/reaper-kube}
        - name: kube
          {{- include "reaper.image" . | nindent 10 }}
          command: [reaper-kube, sidecar]
          env:
            - {name: REAPER_KUBE_SOCKET, value: /run/reaper-kube/reaper.sock}
            - {name: REAPER_LOG_FORMAT, value: {{ $logFormat }}}
            - {name: REAPER_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- with .Values.kube.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- include "reaper.unprivileged" . | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- $usual := dict "requests" (dict "cpu" "5m" "memory" "16Mi") "limits" (dict "memory" "128Mi") }}
            {{- .Values.kube.resources | default $usual | toYaml | nindent 12 }}
          volumeMounts:
            - {name: kube-socket, mountPath: /run/reaper-kube, readOnly: true}
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            {{- end }}
      volumes:
        {{- if $hasSidecar }}
        - name: kube-socket
          emptyDir: {}
        # Only the sidecar gets it.
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
              - downwardAPI:
                  items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
        {{- end }}
        {{- if $isBlind }}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: container-names
          hostPath: {path: /var/log/containers, type: DirectoryOrCreate}
        {{- end }}
        - name: config
          configMap:
            name: {{ include "reaper.name" . }}
        - name: socket
          emptyDir: {}
        - name: state
          {{- with dig "stateHostPath" "/var/lib/reaper" .Values.AsMap }}
          hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: audit
          {{- with .Values.auditLogHostPath }}
          hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}
          {{- else }}
          emptyDir: {}
          {{- end }}
