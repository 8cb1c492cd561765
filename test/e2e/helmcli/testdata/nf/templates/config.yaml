apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  {{- if .Values.keep }}
  annotations: {helm.sh/resource-policy: keep}
  {{- end }}
data:
  values: {{ toJson .Values | quote }}
  rate: "{{ .Values.rate }}"
  big: "{{ .Values.big }}"
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
stringData:
  namespace: {{ .Release.Namespace }}
{{- if .Values.extra }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: extra
{{- end }}
{{- if .Values.fail }}{{ fail "the chart refuses" }}{{ end }}
