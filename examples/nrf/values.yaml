replicaCount: 1

image:
  repository: busybox
  # Defaults to the chart's appVersion.
  tag: ""

# The network that the function serves. Quote both, or YAML drops their leading zeros.
plmn:
  mcc: "999"
  mnc: "01"

# The seconds between a consumer's heartbeats.
heartbeat: 10

service:
  type: ClusterIP
  port: 8000
