{{- if .Values.policy }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "kdumgr.metadata" . | nindent 2 }}
data:
  policy.yaml: {{ toYaml .Values.policy | b64enc }}
{{- end }}
