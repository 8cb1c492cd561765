apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicaCount }}
  # Helm counts a Deployment as ready while its unready pods are within maxUnavailable.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      containers:
      - {name: main, image: "registry.invalid/nf:{{ .Values.tag }}"}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {app: {{ .Release.Name }}}
  ports: [{port: {{ .Values.port | default 80 }}}]
{{- if .Values.job }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: task
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - {name: main, image: "registry.invalid/nf:{{ .Values.job }}"}
{{- end }}
