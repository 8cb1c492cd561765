{{- /* The password is generated on install. An upgrade reads the existing password from the cluster. */ -}}
{{- $existing := lookup "v1" "Secret" .Release.Namespace (include "nrf.name" .) -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "nrf.name" . }}
  labels: {{- include "nrf.labels" . | nindent 4 }}
data:
  password: {{ dig "data" "password" (randAlphaNum 24 | b64enc) $existing | quote }}
