{{- if .Values.hook }}
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "5"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
      - {name: main, image: "registry.invalid/nf:{{ .Values.hook }}"}
{{- end }}
{{- range $name, $tag := .Values.tests }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  annotations:
    helm.sh/hook: test
    log.sandbox.kdumgr/main: "output of {{ $name }}\n"
spec:
  restartPolicy: Never
  containers:
  - {name: main, image: "registry.invalid/nf:{{ $tag }}"}
{{- end }}
