# Alert rules for kdumgr. Name this file in Prometheus' rule_files, or set the chart's prometheusRule.enabled.
# docs/monitoring.md describes the metrics.
#
# The labels job and namespace keep several installations apart. One replica reports the totals, so a rule takes the max over
# the replicas. last_over_time keeps an alert firing while another replica takes that work over.
groups:
  - name: kdumgr-instances
    rules:
      - alert: KdumgrInstancesDegraded
        expr: max by (job, namespace) (last_over_time(kdumgr_instances{condition="degraded"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Degraded instances: {{ $value }}."
          description: Run `kdumgr list --condition degraded` to see the causes.
      - alert: KdumgrInstancesMissing
        expr: max by (job, namespace) (last_over_time(kdumgr_instances{condition="missing"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Instances whose release is gone from the cluster: {{ $value }}."
          description: Run `kdumgr list --condition missing`. Install each instance again, or uninstall it to remove its record.
      - alert: KdumgrInstancesDrifted
        expr: max by (job, namespace) (last_over_time(kdumgr_instances_drifted[2m])) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Instances that differ from their manifest: {{ $value }}."
          description: Run `kdumgr list --drifted`. `kdumgr heal` restores an instance's objects.

  - name: kdumgr-clusters
    rules:
      - alert: KdumgrClustersOffline
        expr: max by (job, namespace) (last_over_time(kdumgr_clusters{state="offline"}[2m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Offline clusters: {{ $value }}."
          description: Run `kdumgr cluster list`. If all clusters are offline, check the network of kdumgr itself.
      - alert: KdumgrClustersUnauthorized
        expr: max by (job, namespace) (last_over_time(kdumgr_clusters{state="unauthorized"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Clusters for which kdumgr has no working credentials: {{ $value }}."
          description: Run `kdumgr cluster list`, and give each of them a new kubeconfig with `kdumgr cluster add`.
      - alert: KdumgrCredentialsExpiring
        # A replica that has not used a renewed kubeconfig yet may still report the earlier time.
        expr: max by (job, namespace, cluster) (kdumgr_cluster_credentials_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The credentials of cluster {{ $labels.cluster }} expire within two weeks, or have expired.
          description: Give the cluster a new kubeconfig with `kdumgr cluster add`.

  - name: kdumgr-webhooks
    rules:
      - alert: KdumgrWebhooksFailing
        expr: max by (job, namespace) (last_over_time(kdumgr_webhook_failing_subscriptions[2m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Subscriptions whose deliveries fail: {{ $value }}."
          description: Run `kdumgr subscription list` to see the last errors.
      - alert: KdumgrWebhookBacklog
        expr: max by (job, namespace) (last_over_time(kdumgr_webhook_backlog_events[2m])) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Events that wait for delivery: {{ $value }}."
          description: Run `kdumgr subscription list` to find the slow receiver. An event that expires is never delivered.

  - name: kdumgr-servers
    rules:
      - alert: KdumgrDown
        expr: absent(kdumgr_monitor_interval_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus scrapes no kdumgr server.
          description: Check that a server runs, and that Prometheus can reach its --metrics-listen.
      - alert: KdumgrTotalsAbsent
        expr: count by (job, namespace) (kdumgr_monitor_interval_seconds) unless count by (job, namespace) (kdumgr_instances)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No kdumgr server reports the instances and clusters, so their alerts cannot fire.
          description: Check the store, and that Prometheus scrapes every server that has --metrics-listen.
      - alert: KdumgrMonitoringBehind
        expr: >-
          max by (job, namespace) (last_over_time(kdumgr_oldest_check_age_seconds[2m]))
          > 3 * (max by (job, namespace) (kdumgr_monitor_interval_seconds) > 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A cluster has not been checked for {{ $value | humanizeDuration }}, so faults go unnoticed.
          description: Run `kdumgr list --condition unknown`, and look at kdumgr_monitor_rounds_total and the servers' logs.
      - alert: KdumgrServerDied
        expr: sum by (job, namespace) (increase(kdumgr_takeovers_total{cause="lease_lapsed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A kdumgr server died or lost its leases, and its operations were resumed.
          description: Look for a restart, a lack of memory, or an outage of the store.
      - alert: KdumgrInternalErrors
        # A series first appears at 1, which is no increase. The second half finds the series that are new.
        expr: >-
          count by (job, namespace) (
            increase({__name__=~"kdumgr_(calls|operations|recovery_failures)_total", reason="INTERNAL"}[15m]) > 0
            or (
              {__name__=~"kdumgr_(calls|operations|recovery_failures)_total", reason="INTERNAL"}
              unless last_over_time({__name__=~"kdumgr_(calls|operations|recovery_failures)_total", reason="INTERNAL"}[1h] offset 15m)
            )
          )
        labels: {severity: warning}
        annotations:
          summary: kdumgr had an internal error.
          description: Search the servers' logs for INTERNAL, and report the error as a bug.
