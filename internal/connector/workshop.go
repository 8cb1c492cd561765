package connector

import (
	"context"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/kdumgr/kdumgr/internal/connector/chart/archive"
	"github.com/kdumgr/kdumgr/internal/connector/chart/index"
	"github.com/kdumgr/kdumgr/internal/connector/chart/postrender"
	"github.com/kdumgr/kdumgr/internal/connector/chart/render"
	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// WorkerCommand is the argument with which the server's binary is to call ServeWorker.
const WorkerCommand = worker.Command

// ServeWorker makes this process one of a server's workers.
func ServeWorker() {
	SilenceLibraries()
	worker.Serve(archive.LoadSummary, archive.Describe, archive.Pack, archive.Extract, archive.Add, archive.FromText,
		index.Parse, render.CheckValues, render.AllValues, render.Task)
}

// PackLocal returns the archive of a client's own chart directory, without what its .helmignore names.
func PackLocal(directory string) ([]byte, error) {
	SilenceLibraries()
	return archive.PackLocal(directory)
}

// DropIgnored removes from a directory's files, by their paths, those that its .helmignore names.
func DropIgnored(files map[string][]byte) error { return archive.Files(files).DropIgnored() }

// These have no Helm type in them.
type (
	// ChartSummary is what tells whether a chart is complete.
	ChartSummary = archive.Summary
	// Dependency is a chart that another needs.
	Dependency = archive.Dependency
	// IndexEntry is one version of a chart in a repository.
	IndexEntry = index.Entry
)

const (
	// maxSummaries is how many archives need not be read again to be checked.
	maxSummaries = 1024
	// indexMemory is how many times its size an index may take while it is read.
	indexMemory = 24
)

// RenderPool are the processes that read what callers and repositories send.
type RenderPool struct {
	pool      *worker.Pool
	limits    kdu.Limits
	summaries *lru.Cache[kdu.Digest, ChartSummary]
}

// NewRenderPool returns up to count workers, for the caller to close.
func NewRenderPool(count int, limits kdu.Limits) *RenderPool {
	// The only error is for a size below one.
	summaries, _ := lru.New[kdu.Digest, ChartSummary](maxSummaries)
	return &RenderPool{pool: worker.NewPool(count, limits), limits: limits, summaries: summaries}
}

// Close ends the workers.
func (w *RenderPool) Close() { w.pool.Close() }

// Renderer is the workers as one cluster's calls use them.
type Renderer struct {
	*RenderPool
	cluster kdu.ClusterID
}

// For returns the workshop of a cluster, or with no id that of the calls which have none.
func (w *RenderPool) For(cluster kdu.ClusterID) Renderer { return Renderer{w, cluster} }

func (w Renderer) call(doing string) worker.Call {
	return worker.Call{Cluster: w.cluster, Doing: doing}
}

// LoadSummary refuses an archive that holds no chart.
func (w Renderer) LoadSummary(ctx context.Context, packed []byte) (ChartSummary, error) {
	if kdu.Bytes(len(packed)) > w.limits.Archive.Max {
		return ChartSummary{}, w.limits.Archive.Exceeded("the archive is larger than")
	}
	digest := kdu.DigestOf(packed)
	if summary, ok := w.summaries.Get(digest); ok {
		return summary, nil
	}
	summary, err := archive.LoadSummary.Do(ctx, w.pool, w.call("loading the chart"), packed)
	if err == nil {
		w.summaries.Add(digest, summary)
	}
	return summary, err
}

// Describe returns what an archive says of itself.
func (w Renderer) Describe(ctx context.Context, packed []byte, withCRDs bool) (*kdumgrv1.InspectChartResponse, error) {
	out, err := archive.Describe.Do(ctx, w.pool, w.call("loading the chart"), archive.Reading{Archive: packed, CRDs: withCRDs})
	return out.M, err
}

// Pack returns the archive of a chart's directory.
func (w Renderer) Pack(ctx context.Context, files map[string][]byte) ([]byte, error) {
	return archive.Pack.Do(ctx, w.pool, w.call("packing the chart"), files)
}

// PackText returns the archive of a request's `files`.
func (w Renderer) PackText(ctx context.Context, files map[string]string) ([]byte, error) {
	return archive.FromText.Do(ctx, w.pool, w.call("packing the chart"), files)
}

// Extract returns the archive of a chart that lies in a directory of another's.
func (w Renderer) Extract(ctx context.Context, packed []byte, directory string) ([]byte, error) {
	return archive.Extract.Do(ctx, w.pool, w.call("packing the chart"), archive.Part{Archive: packed, Directory: directory})
}

// Add returns an archive with more files.
func (w Renderer) Add(ctx context.Context, packed []byte, files map[string][]byte) ([]byte, error) {
	return archive.Add.Do(ctx, w.pool, w.call("packing the chart"), archive.Addition{Archive: packed, Files: files})
}

// ParseIndex returns a repository's entries by chart name. It has as long as a fetch.
func (w Renderer) ParseIndex(ctx context.Context, text []byte) (map[string][]IndexEntry, error) {
	call := w.call("reading it")
	call.Time, call.Memory = w.limits.FetchTime, kdu.Bytes(indexMemory*len(text))
	return index.Parse.Do(ctx, w.pool, call, text)
}

// CheckValues refuses layers that cannot be read. None may be a URL.
func (w Renderer) CheckValues(ctx context.Context, layers []*kdumgrv1.ValuesLayer) error {
	if len(layers) == 0 {
		return nil
	}
	_, err := render.CheckValues.Do(ctx, w.pool, w.call("reading the values"), worker.Wrap(&kdumgrv1.RenderRequest{Values: layers}))
	return err
}

// CheckPostRender refuses changes that are wrong whatever the chart renders.
func CheckPostRender(changes *kdumgrv1.PostRender) error { return postrender.Check(changes) }

// render runs a job. answer serves its lookups, if it has a cluster.
func (w Renderer) render(ctx context.Context, job render.Job, answer func(string) ([]byte, error)) (render.Output, error) {
	call := w.call("rendering the chart")
	call.Answer = answer
	return render.Task.Do(ctx, w.pool, call, job)
}
