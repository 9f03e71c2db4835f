{{- $controller := .Values.controller }}
{{- if $controller.enabled }}
{{- $exempt := append .Values.exemptNamespaces .Release.Namespace | uniq }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "cudagate.metadata" (list . "controller") | nindent 2 }}
spec:
  replicas: {{ int $controller.replicas }}
  {{- if $controller.hostNetwork }}
  # Two cannot share a node's ports.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels: {{- include "cudagate.selector" (list . "controller") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "cudagate.selector" (list . "controller") | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}-controller
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      hostNetwork: {{ $controller.hostNetwork }}
      nodeSelector: {{ toJson $controller.nodeSelector }}
      tolerations: {{ toJson $controller.tolerations }}
      containers:
        - name: controller
          {{- include "cudagate.image" . | nindent 10 }}
          args:
            - controller
            - --webhook={{ include "cudagate.webhook" . }}
            - --secret={{ .Release.Name }}-certificate
            - --dns-name={{ .Release.Name }}-controller.{{ .Release.Namespace }}.svc
            - --certificate-lifetime={{ int $controller.certificateLifetimeSeconds }}
            - --deadline={{ int $controller.deadlineSeconds }}
            - --tag-max-age={{ int $controller.tagMaxAgeSeconds }}
            - --bundle-interval={{ int .Values.bundle.intervalSeconds }}
            - --webhook-port={{ int $controller.webhookPort }}
            - --port={{ int $controller.metricsPort }}
            {{- if $controller.denyUnrunnable }}
            - --deny
            {{- end }}
          # `cudagate-cluster check` takes these too, when it is run in this container.
          env:
            - {name: CUDAGATE_SCRATCH, value: /var/tmp/cache}
            - {name: CUDAGATE_GPU_RESOURCES, value: {{ join "," .Values.gpuResources | quote }}}
            - {name: CUDAGATE_EXEMPT_NAMESPACES, value: {{ join "," $exempt | quote }}}
            - {name: CUDAGATE_PLAIN_HTTP, value: {{ join "," .Values.plainHttpRegistries | quote }}}
            - {name: REGISTRY_AUTH_FILE, value: /logins/auth.json}
            - {name: SSL_CERT_DIR, value: "/etc/ssl/certs:/etc/cudagate/authorities"}
            # glibc would keep what each thread has freed.
            - {name: MALLOC_ARENA_MAX, value: "2"}
            {{- range $controller.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: {{ int $controller.webhookPort }}}
            - {name: metrics, containerPort: {{ int $controller.metricsPort }}}
          {{- include "cudagate.probes" . | nindent 10 }}
          {{- include "cudagate.unprivileged" . | nindent 10 }}
          resources: {{ toJson $controller.resources }}
          volumeMounts:
            - {name: site, mountPath: /etc/cudagate}
            - {name: logins, mountPath: /logins}
            - {name: scratch, mountPath: /var/tmp}
            - {name: bundles, mountPath: /var/lib/cudagate}
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: bundles, emptyDir: {}}
        {{- include "cudagate.siteVolumes" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "cudagate.metadata" (list . "controller") | nindent 2 }}
spec:
  selector: {{- include "cudagate.selector" (list . "controller") | nindent 4 }}
  ports: [{name: webhook, port: 443, targetPort: webhook}]
---
# The controller fills it. It is made here so that the controller may write no other.
apiVersion: v1
kind: Secret
metadata: {{- include "cudagate.metadata" (list . "certificate") | nindent 2 }}
---
{{- $prefixes := toJson .Values.gpuResources }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "cudagate.webhook" . }}
  labels: {{- include "cudagate.selector" (list . "controller") | nindent 4 }}
webhooks:
  - name: pods.cudagate.invalid
    clientConfig:
      service: {name: {{ .Release.Name }}-controller, namespace: {{ .Release.Namespace }}}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
    namespaceSelector:
      matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson $exempt }}}]
    matchConditions:
      - name: asks-for-a-gpu
        expression: >-
          (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
          container.?resources.?limits.orValue({}).exists(name, {{ $prefixes }}.exists(prefix, name.startsWith(prefix))))
    failurePolicy: Ignore
    timeoutSeconds: 5
    sideEffects: None
    admissionReviewVersions: [v1]
{{- end }}
