apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "cudagate.site" . }}
  labels: {{- include "cudagate.selector" (list . "site") | nindent 4 }}
immutable: true
data:
  registries.crt: {{ toJson .Values.controller.caCertificates }}
  {{- range $path, $text := include "cudagate.files" . | fromYaml }}
  {{ replace "/" "_" $path | quote }}: {{ toJson $text }}
  {{- end }}
{{- with .Values.policies }}
binaryData:
  {{- range $name, $module := . }}
  {{ quote $name }}: {{ nospace $module | quote }}
  {{- end }}
{{- end }}
