package lifecycle

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/catalog"
	"github.com/kdumgr/kdumgr/internal/lease"
)

// A request's chart is only held in the file store until its operation has written a revision. If the operation ends without
// one, the chart is deleted.

func (c *change) chartHold() *catalog.Hold {
	return c.service.catalog.FindHold(c.run.Record.GetChartHold(), string(c.chart))
}

// keepChart must be called before the instance's record names the request's chart.
func (c *change) keepChart(ctx context.Context) error {
	if err := c.retryStore(ctx, c.chartHold().Keep); err != nil {
		return err
	}
	c.run.Record.ChartHold = ""
	return nil
}

// endChartHold drops a chart that is still only held when the operation ends. If it is unknown whether a revision was written,
// the hold is left to the catalog's sweep.
func (c *change) endChartHold(ctx context.Context) {
	mayBeNeeded := c.needsRecovery() || c.forward().started() && c.forward().revisionWritten()
	if !mayBeNeeded && lease.FromContext(ctx).Check() == nil {
		c.chartHold().Drop(ctx)
		c.run.Record.ChartHold = ""
	}
}

// NewChartHold returns a hold for the charts of a stack's request.
func (s *Service) NewChartHold() *ChartHold { return s.catalog.NewHold() }

// KeepCharts keeps the charts that an accepted stack's request holds.
func (s *Service) KeepCharts(ctx context.Context, hold string, digests []string) error {
	return s.catalog.FindHold(hold, digests...).Keep(ctx)
}

// ChartHold keeps a request's charts in the file store until the request is accepted or refused.
type ChartHold = catalog.Hold
