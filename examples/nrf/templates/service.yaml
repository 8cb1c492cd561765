apiVersion: v1
kind: Service
metadata:
  name: {{ include "nrf.name" . }}
  labels: {{- include "nrf.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "nrf.labels" . | nindent 4 }}
  ports:
    - {name: sbi, port: {{ .Values.service.port }}, targetPort: sbi}
