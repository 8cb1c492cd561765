# A strategic merge patch for the participant's Deployment. docs/onap.md has the steps.
spec:
  template:
    spec:
      containers:
        - name: policy-clamp-ac-k8s-ppnt
          image: registry.example/participant-kdumgr
          volumeMounts:
            - {name: kdumgr, mountPath: /etc/kdumgr, readOnly: true}
      volumes:
        - name: kdumgr
          secret: {secretName: kdumgr-client}
