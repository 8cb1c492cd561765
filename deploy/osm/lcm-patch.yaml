# A strategic merge patch for LCM's Deployment. docs/osm.md has the steps.
spec:
  template:
    spec:
      containers:
        - name: lcm
          image: registry.example/lcm-kdumgr
          env:
            - {name: OSMLCM_VCA_HELM3PATH, value: /usr/local/bin/kdumgr-helm}
            - {name: KDUMGR_SERVER, value: "kdumgr.kdumgr.svc:50051"}
            - {name: KDUMGR_SERVER_CA, value: /etc/kdumgr/ca.crt}
            - {name: KDUMGR_TOKEN_FILE, value: /etc/kdumgr/token}
          volumeMounts:
            - {name: kdumgr, mountPath: /etc/kdumgr, readOnly: true}
      volumes:
        - name: kdumgr
          secret: {secretName: kdumgr-client}
