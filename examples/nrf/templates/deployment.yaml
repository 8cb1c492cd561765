apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "nrf.name" . }}
  labels: {{- include "nrf.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels: {{- include "nrf.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "nrf.labels" . | nindent 8 }}
      annotations:
        checksum/profile: {{ include "nrf.profile" . | sha256sum | quote }}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      containers:
        - name: nrf
          {{- include "nrf.container" . | nindent 10 }}
          command:
            - sh
            - -c
            - echo "/:nrf:$PASSWORD" > /tmp/httpd.conf && exec httpd -f -p 8000 -h /srv -c /tmp/httpd.conf
          ports:
            - {name: sbi, containerPort: 8000}
          readinessProbe:
            tcpSocket: {port: sbi}
            periodSeconds: 2
          volumeMounts:
            - {name: profile, mountPath: /srv}
      volumes:
        - name: profile
          configMap: {name: {{ include "nrf.name" . }}}
