{{- define "kdumgr.name" -}}
{{ ternary .Release.Name (printf "%s-kdumgr" .Release.Name) (contains "kdumgr" .Release.Name) | replace "." "-" }}
{{- end }}

{{- define "kdumgr.selector" -}}
app.kubernetes.io/name: kdumgr
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "kdumgr.metadata" -}}
name: {{ include "kdumgr.name" . }}
labels:
  {{- include "kdumgr.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
{{- end }}
