replicaCount: 2

image:
  # Build it with deploy/Dockerfile, and push it to a registry of yours.
  repository: kdumgr
  # The chart's appVersion if it is empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Names of Secrets in the release's namespace.
secrets:
  # Required. Its key `uri` is --mongo-uri. An optional key `files` is --files, such as OSM's GridFS.
  mongodb: ""
  # Required unless `insecure`. It has `tls.crt` and `tls.key`.
  tls: ""
  # Its key `ca.crt` verifies clients' certificates.
  clientCA: ""
  # Its key `keys` is --key-file.
  keys: ""

# The content of --auth-file. Required unless `insecure`. A change needs no restart.
policy: {}
# Serves without TLS or without a policy.
insecure: false

# More flags and variables of `kdumgr serve`, and the files that they need.
args: []
env: []
volumes: []
volumeMounts: []

service:
  type: ClusterIP
  port: 50051
  annotations: {}

serviceAccount:
  # For a cloud's workload identity. The server needs no rights in the cluster that it runs in.
  annotations: {}

# The limit leaves room for the server and one chart that takes all of --max-render-memory.
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 2Gi}

# Set runAsUser, runAsGroup and fsGroup to null where the platform chooses them.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

podAnnotations: {}
nodeSelector: {}
tolerations: []
