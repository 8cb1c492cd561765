apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "kdumgr.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "kdumgr.selector" . | nindent 6 }}
