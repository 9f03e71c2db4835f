{{- define "cudagate.rules" }}
agent:
  everywhere:
    # The admission policy below narrows `patch` to cudagate's own fields of the agent's own node.
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
    - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
    - {apiGroups: [""], resources: [events], verbs: [create]}
  here:
    - {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ .Release.Name }}-agent], verbs: [get]}
{{- if .Values.controller.enabled }}
controller:
  everywhere:
    - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
    - {apiGroups: [""], resources: [events], verbs: [create]}
    # A pod's variables and pull secrets are read by name. Nothing is listed.
    - {apiGroups: [""], resources: [configmaps{{ if .Values.controller.readPullSecrets }}, secrets{{ end }}], verbs: [get]}
    - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [{{ include "cudagate.webhook" . }}], verbs: [get, patch]}
    # These two are for `cudagate-cluster check`.
    - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [list]}
    - {apiGroups: [batch], resources: [cronjobs], verbs: [list]}
  here:
    - {apiGroups: [""], resources: [secrets], resourceNames: [{{ .Release.Name }}-certificate], verbs: [get, update]}
{{- end }}
deadline:
  everywhere:
    - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
    - {apiGroups: [""], resources: [events], verbs: [create]}
uninstall:
  annotations: {helm.sh/hook: pre-delete, helm.sh/hook-weight: "-1", helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"}
  everywhere:
    - {apiGroups: [""], resources: [pods], verbs: [get, list, patch]}
    - {apiGroups: [""], resources: [nodes], verbs: [list, patch]}
    - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
    - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [{{ include "cudagate.webhook" . }}], verbs: [delete]}
  here:
    - {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ .Release.Name }}-agent], verbs: [get, delete]}
{{- end }}
{{- range $name, $account := include "cudagate.rules" . | fromYaml }}
---
{{ include "cudagate.account" (merge (dict "root" $ "name" $name) $account) }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "cudagate.metadata" (list . "agent") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}]
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}-agent"
  variables:
    - {name: new, expression: "object.metadata.?labels.orValue({})"}
    - {name: old, expression: "oldObject.metadata.?labels.orValue({})"}
  validations:
    - message: an agent may change only its own node
      expression: object.metadata.name in request.userInfo.extra[?"authentication.kubernetes.io/node-name"].orValue([])
    - message: an agent may change neither a node's spec nor a label other than cudagate/class
      expression: >-
        object.spec == oldObject.spec
        && variables.new.all(key, key == "cudagate/class" || (key in variables.old && variables.old[key] == variables.new[key]))
        && variables.old.all(key, key == "cudagate/class" || key in variables.new)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "cudagate.metadata" (list . "agent") | nindent 2 }}
spec: {policyName: {{ .Release.Name }}-agent, validationActions: [Deny]}
