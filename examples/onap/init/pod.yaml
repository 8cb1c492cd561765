# No app starts until this Pod has completed. Its containers get the stack's `init.env` as environment variables.
apiVersion: v1
kind: Pod
metadata:
  name: config-init
  annotations:
    region: {{ .Values.env.OPENSTACK_REGION | quote }}
spec:
  restartPolicy: Never
  imagePullSecrets: [{name: onap-docker-registry-key}]
  containers:
    - name: init
      image: busybox:1.37.0
      command: [sh, -c, 'echo "configured for $OPENSTACK_TENANT_NAME at $OPENSTACK_KEYSTONE_URL"']
