replicas: 1
nrf:
  address: ""
  port: 0
