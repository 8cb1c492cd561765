apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kdumgr.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
