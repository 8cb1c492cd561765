{{/* Short enough for the hook's suffix. A Service's name must start with a letter and have no dot. */}}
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

{{/* What the server's container and the hook's have in common. */}}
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
