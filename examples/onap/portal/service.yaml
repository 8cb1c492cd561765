apiVersion: v1
kind: Service
metadata:
  name: portal
spec:
  selector: {app: portal}
  ports: [{name: http, port: 80, targetPort: 8080}]
