{{/* The objects' name. A Service's name must start with a letter and have no dot. The prefix is short to leave room for the hook's suffix. */}}
{{- define "nrf.name" -}}
nrf-{{ .Release.Name | replace "." "-" }}
{{- end }}

{{- define "nrf.labels" -}}
app.kubernetes.io/name: nrf
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "nrf.profile" -}}
{{ dict "nfType" "NRF" "nfStatus" "REGISTERED" "plmnList" (list .Values.plmn) "heartBeatTimer" .Values.heartbeat | toJson }}
{{- end }}

{{/* The settings that the server's container and the hook's container share. */}}
{{- define "nrf.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
env:
  - name: PASSWORD
    valueFrom:
      secretKeyRef: {name: {{ include "nrf.name" . }}, key: password}
resources:
  requests: {cpu: 10m, memory: 16Mi}
  limits: {memory: 32Mi}
securityContext:
  runAsNonRoot: true
  runAsUser: 65534
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}
