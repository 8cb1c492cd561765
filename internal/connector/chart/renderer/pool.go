// Package renderer loads, packs and renders charts. It does all of that in worker processes, because
// a chart can crash or exhaust the process that reads it.
package renderer

import (
	"encoding/json"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/kdumgr/kdumgr/internal/connector/chart/archive"
	"github.com/kdumgr/kdumgr/internal/connector/chart/index"
	"github.com/kdumgr/kdumgr/internal/connector/chart/provenance"
	"github.com/kdumgr/kdumgr/internal/connector/chart/render"
	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/kdu"
	sizedlru "github.com/kdumgr/kdumgr/internal/lru"
	"github.com/kdumgr/kdumgr/internal/memory"
)

// maxCachedSummaries is how many archives can be checked again without loading them.
const maxCachedSummaries = 1024

// ServeWorker turns this process into a worker, which serves its parent's tasks until the parent exits.
func ServeWorker() {
	worker.Serve(archive.LoadSummary, archive.Describe, archive.Pack, archive.Extract, archive.Add, archive.FromText,
		index.Parse, provenance.CheckKeyring, provenance.Verify, render.CheckValues, render.AllValues, render.Task)
}

// Pool is a server's worker processes. It is safe for concurrent use.
type Pool struct {
	// DefaultHelm is the engine for new releases. It may be set before the first task.
	DefaultHelm kdu.HelmVersion

	workers   *worker.Pool
	limits    kdu.Limits
	summaries *lru.Cache[kdu.Digest, archive.Summary]
	lookups   *memory.Pool
	charts    *sizedlru.Cache[kdu.Digest, json.RawMessage]
}

// NewPool returns a pool of up to size processes. The caller must close it.
func NewPool(size int, limits kdu.Limits) *Pool {
	// New fails only for a size below one.
	summaries, _ := lru.New[kdu.Digest, archive.Summary](maxCachedSummaries)
	charts := sizedlru.New[kdu.Digest, json.RawMessage](8 * kdu.MiB)
	return &Pool{DefaultHelm: kdu.Helm3, workers: worker.NewPool(size, limits), limits: limits, summaries: summaries, charts: charts}
}

// Share makes large tasks and lookups count towards a memory budget, and lets the clusters with the least load go first. It must
// be called before the first task.
func (p *Pool) Share(budget memory.Budget, load func(kdu.ClusterID) int) {
	p.lookups = budget.Lookups
	p.workers.Share(budget.Renders, load)
}

// shareChart returns an earlier copy of a chart's JSON, if there is one. An operation keeps that JSON until it ends, and thousands
// of operations may wait with the same chart.
func (p *Pool) shareChart(chart json.RawMessage) json.RawMessage {
	digest := kdu.DigestOf(chart)
	if earlier, found := p.charts.Get(digest); found {
		return earlier
	}
	p.charts.Put(digest, chart, kdu.Bytes(len(chart)))
	return chart
}

// Close stops the processes.
func (p *Pool) Close() { p.workers.Close() }

// For returns the renderer for one cluster's calls. The id is empty for calls that name no cluster.
func (p *Pool) For(cluster kdu.ClusterID) Renderer { return Renderer{pool: p, cluster: cluster} }
