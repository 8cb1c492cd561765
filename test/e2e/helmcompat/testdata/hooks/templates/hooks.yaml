{{- range $event := list "pre-install" "post-install" "pre-upgrade" "post-upgrade" "pre-rollback" "post-rollback" "pre-delete" "post-delete" "test" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $event }}-last
  annotations: {helm.sh/hook: {{ $event }}, helm.sh/hook-weight: "10", helm.sh/hook-delete-policy: "hook-succeeded,before-hook-creation"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $event }}-job
  annotations: {helm.sh/hook: {{ $event }}, helm.sh/hook-weight: "2", helm.sh/hook-delete-policy: "hook-failed, before-hook-creation"}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers: [{name: job, image: "registry.invalid/job:{{ eq $.Values.fail $event | ternary "fails" "1" }}"}]
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $event }}-b-default-policy
  annotations: {helm.sh/hook: {{ $event }}}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $event }}-a-pod
  annotations: {helm.sh/hook: {{ $event }}, helm.sh/hook-delete-policy: hook-succeeded}
spec:
  restartPolicy: Never
  containers: [{name: pod, image: "registry.invalid/pod:1"}]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $event }}-z-first
  annotations: {helm.sh/hook: {{ $event }}, helm.sh/hook-weight: "-5", helm.sh/hook-delete-policy: hook-succeeded}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: several-events
  annotations: {helm.sh/hook: "pre-install, pre-upgrade,post-delete", helm.sh/hook-weight: "1"}
