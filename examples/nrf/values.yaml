replicaCount: 1

image:
  repository: busybox
  # Defaults to the chart's appVersion.
  tag: ""

# The mobile network that the NRF serves. Quote both codes, or YAML drops their leading zeros.
plmn:
  mcc: "999"
  mnc: "01"

# How often the NRF's clients should send a heartbeat, in seconds.
heartbeat: 10

service:
  type: ClusterIP
  port: 8000
