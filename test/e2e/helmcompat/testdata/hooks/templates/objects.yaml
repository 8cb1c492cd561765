{{- /* Objects of one kind are written concurrently, so no step writes two of a kind. */ -}}
apiVersion: v1
kind: Service
metadata: {name: main}
spec: {ports: [{port: {{ add 80 .Release.Revision }}}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: main}
data: {revision: "{{ .Release.Revision }}"}
---
apiVersion: v1
kind: Secret
metadata:
  name: kept-at-uninstall
  annotations: {helm.sh/resource-policy: keep}
{{- if .Values.extras }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: pruned}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kept-at-upgrade
  annotations: {helm.sh/resource-policy: keep}
{{- end }}
