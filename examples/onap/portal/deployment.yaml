apiVersion: apps/v1
kind: Deployment
metadata:
  name: portal
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: portal}
  template:
    metadata:
      labels: {app: portal}
    spec:
      imagePullSecrets: [{name: onap-docker-registry-key}]
      terminationGracePeriodSeconds: 1
      containers:
        - name: portal
          image: busybox:1.37.0
          command: [sh, -c, 'echo "The NRF is at $NRF" > /tmp/index.html && exec httpd -f -p 8080 -h /tmp']
          env:
            - {name: NRF, value: "{{ .Values.nrf.address }}:{{ .Values.nrf.port }}"}
