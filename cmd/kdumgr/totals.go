package main

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/monitor"
	"github.com/kdumgr/kdumgr/internal/replica"
	"github.com/kdumgr/kdumgr/internal/telemetry"
	"github.com/kdumgr/kdumgr/internal/webhook"
)

// totalsTask is to report the metrics that describe the store. Only the servers that serve metrics offer it.
const totalsTask replica.Task = "totals"

// reportTotals adds those metrics to this server's, for as long as the task is this server's.
func reportTotals(metrics *telemetry.Metrics, replicas *replica.Set, checks *monitor.Monitor, webhooks *webhook.Service) {
	isReporter := func() bool { return replicas.Owns(totalsTask, "") }
	metrics.ReportTotals(isReporter, func(ctx context.Context) (totals telemetry.Totals, err error) {
		totals.MonitorTotals, err = checks.Count(ctx)
		if err != nil {
			return totals, err
		}
		totals.WebhookBacklog, totals.FailingSubscriptions, err = webhooks.Backlog(ctx)
		return totals, err
	})
}
