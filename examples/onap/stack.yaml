# An init and two apps, laid out like an ONAP deployment.
name: onap

# These options apply to the init and to every app.
options:
  timeout: 3m
  max_history: 5

# kdumgr creates this pull secret for the init and for every app.
registry_credentials:
  - secret_name: onap-docker-registry-key
    server: registry.example
    username: docker
    password_file: registry-password.txt

# The init's Pod must complete before any app starts.
init:
  chart: ./init
  env:
    OPENSTACK_KEYSTONE_URL: https://keystone.example:5000/v3
    OPENSTACK_REGION: RegionOne
    OPENSTACK_TENANT_NAME: onap

apps:
  # An app from a Helm chart.
  - name: nrf
    chart: ../nrf
    values:
      - yaml: {heartbeat: 30}

  # An app from plain manifests. It gets the address and the port of nrf's Service as values.
  - name: portal
    chart: ./portal
    depends_on: [nrf]
    values:
      - from_app: {key: nrf.address, app: nrf}
      - from_app: {key: nrf.port, app: nrf, port: sbi}
    options:
      max_history: 1
