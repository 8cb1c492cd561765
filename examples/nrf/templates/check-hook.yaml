# This hook fails the install or upgrade unless the NRF answers through its Service.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "nrf.name" . }}-check
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 4
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: check
          {{- include "nrf.container" . | nindent 10 }}
          command:
            - sh
            - -c
            - timeout 5 wget -q -O - "http://nrf:$PASSWORD@{{ include "nrf.name" . }}:{{ .Values.service.port }}/profile.json"
