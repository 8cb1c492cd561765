# One NRF on every cluster that has the label tier=edge.
name: nrf
selector: tier=edge
clusters: [edge-*]
chart: ../nrf
# The file names no namespace, so each site uses the namespace of its kubeconfig.

values:
  - file: values.yaml
overrides:
  - selector: region=south
    values: [{set: heartbeat=60}]
# Each site gets its network code from its cluster's label mnc. The value stays text, so 01 keeps its zero.
label_values:
  plmn.mnc: mnc

rollout:
  waves:
    # A real canary soaks for minutes or hours.
    - {name: canary, selector: canary=true, test: true, soak: 1s}
    # One wave for each region, such as regions/north, and each needs its own approval.
    - {name: regions, group_by: region, order: [north, south], approval: true}
