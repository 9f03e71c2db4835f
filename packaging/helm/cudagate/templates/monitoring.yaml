{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: {{ .Release.Name }}, labels: {{ toJson .Values.monitoring.labels }}}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cudagate, app.kubernetes.io/instance: {{ .Release.Name }}}
  podMetricsEndpoints:
    - port: metrics
      relabelings: [{sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}]
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: {{ .Release.Name }}, labels: {{ toJson .Values.monitoring.labels }}}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-dashboard, labels: {grafana_dashboard: "1"}}
data:
  cudagate.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
