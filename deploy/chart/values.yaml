replicaCount: 2

image:
  # Build the image with deploy/Dockerfile, and push it to your own registry.
  repository: kdumgr
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The names of existing Secrets in the release's namespace.
secrets:
  # Required. The Secret's key `uri` is passed as --mongo-uri.
  # Its optional key `files` is passed as --files, for example to share OSM's GridFS.
  mongodb: ""
  # The server's certificate, in the keys `tls.crt` and `tls.key`. Required unless `insecure` is true.
  tls: ""
  # Optional. The CA that verifies client certificates, in the key `ca.crt`.
  clientCA: ""
  # Optional. The encryption keys for --key-file, in the key `keys`.
  keys: ""

# The access policy, which is passed as --auth-file. Required unless `insecure` is true.
# The server picks up a changed policy without a restart.
policy: {}
# Allows the server to run without TLS or without a policy.
insecure: false

# Extra flags and environment variables for `kdumgr serve`, and volumes for any files that they refer to.
args: []
env: []
volumes: []
volumeMounts: []

service:
  type: ClusterIP
  port: 50051
  # The port of the console, and of the API as JSON over HTTP. With secrets.tls, it serves HTTPS.
  # The Service leaves it out if it equals `port`.
  httpPort: 8080
  annotations: {}

# The names by which service.httpPort is reached, such as an Ingress's host. They are passed as --http-allow-host.
# The server knows the Service's names under cluster.local, and the names in its certificate, without being told.
httpHosts: []

# Objects for the Prometheus Operator, whose CRDs must be installed. `labels` are those by which your Prometheus selects them.
# The PodMonitor scrapes each server, and the PrometheusRule has the alerts of monitoring/alerts.yaml.
podMonitor: {enabled: false, labels: {}}
prometheusRule: {enabled: false, labels: {}}

serviceAccount:
  # Use these annotations for a cloud's workload identity. The server needs no permissions in the cluster that it runs in.
  annotations: {}

# The server fits its memory budget and its render processes into the memory limit. See docs/limits.md.
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 2Gi}

# Set runAsUser, runAsGroup and fsGroup to null on a platform that assigns these ids itself.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

podAnnotations: {}
nodeSelector: {}
tolerations: []
