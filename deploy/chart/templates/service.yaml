apiVersion: v1
kind: Service
metadata:
  {{- include "kdumgr.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "kdumgr.selector" . | nindent 4 }}
  # The metrics are each pod's own, and are not for those who reach this Service.
  ports:
    - {name: grpc, port: {{ .Values.service.port }}, targetPort: grpc}
