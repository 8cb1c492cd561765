apiVersion: v1
kind: Service
metadata:
  {{- include "kdumgr.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "kdumgr.selector" . | nindent 4 }}
  # The metrics port is left out: each pod has its own metrics, and callers of this Service should not read them.
  ports:
    - {name: grpc, port: {{ .Values.service.port }}, targetPort: grpc}
    {{- $httpPort := .Values.service.httpPort | default 8080 | int }}
    {{- if ne $httpPort (int .Values.service.port) }}
    - {name: http, port: {{ $httpPort }}, targetPort: http, appProtocol: {{ if .Values.secrets.tls }}https{{ else }}http{{ end }} }
    {{- end }}
