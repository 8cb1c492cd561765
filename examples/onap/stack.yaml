# An environment and two apps, in the shape of an ONAP deployment.
name: onap

registry_credentials:
  - secret_name: onap-docker-registry-key
    server: registry.example
    username: docker
    password_file: registry-password.txt

init:
  chart: ./init
  env:
    OPENSTACK_KEYSTONE_URL: https://keystone.example:5000/v3
    OPENSTACK_REGION: RegionOne
    OPENSTACK_TENANT_NAME: onap

apps:
  # A chart.
  - name: nrf
    chart: ../nrf
    values:
      - yaml: {heartbeat: 30}

  # Plain files, which learn where the chart's Service is.
  - name: portal
    chart: ./portal
    depends_on: [nrf]
    values:
      - from_app: {key: nrf.address, app: nrf}
      - from_app: {key: nrf.port, app: nrf, port: sbi}
