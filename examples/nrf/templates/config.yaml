apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "nrf.name" . }}
  labels: {{- include "nrf.labels" . | nindent 4 }}
data:
  profile.json: {{ include "nrf.profile" . | quote }}
