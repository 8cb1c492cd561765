package renderer

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector/chart/archive"
	"github.com/kdumgr/kdumgr/internal/connector/chart/index"
	"github.com/kdumgr/kdumgr/internal/connector/chart/render"
	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/memory"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// indexMemoryFactor is the memory that parsing a repository's index may take, as a multiple of its size.
const indexMemoryFactor = 24

// Renderer runs tasks in the pool for one cluster. The pool shares its processes fairly among clusters.
type Renderer struct {
	pool    *Pool
	cluster kdu.ClusterID
}

func (r Renderer) call(doing string) worker.Call {
	return worker.Call{Cluster: r.cluster, Doing: doing}
}

// LoadSummary returns a chart's name and missing dependencies. It refuses an archive that holds no chart.
func (r Renderer) LoadSummary(ctx context.Context, packed *kdu.Blob) (archive.Summary, error) {
	if limit := r.pool.limits.Archive; packed.Size > limit.Max {
		return archive.Summary{}, limit.Exceeded("the archive is larger than")
	}
	if summary, ok := r.pool.summaries.Get(packed.Digest); ok {
		return summary, nil
	}
	summary, err := archive.LoadSummary.Do(ctx, r.pool.workers, r.call("loading the chart"), packed)
	if err != nil {
		return archive.Summary{}, err
	}
	r.pool.summaries.Add(packed.Digest, summary)
	return summary, nil
}

// Describe returns a chart's metadata, default values and README, as `helm show` does.
func (r Renderer) Describe(ctx context.Context, packed *kdu.Blob, withCRDs bool) (*kdumgrv1.InspectChartResponse, error) {
	out, err := archive.Describe.Do(ctx, r.pool.workers, r.call("loading the chart"), archive.DescribeRequest{Archive: packed, CRDs: withCRDs})
	return out.M, err
}

// Pack returns the archive of a chart directory's files.
func (r Renderer) Pack(ctx context.Context, files map[string][]byte) (*kdu.Blob, error) {
	return asBlob(archive.Pack.Do(ctx, r.pool.workers, r.call("packing the chart"), files))
}

// PackText returns the archive of a request's `files`.
func (r Renderer) PackText(ctx context.Context, files map[string]string) (*kdu.Blob, error) {
	return asBlob(archive.FromText.Do(ctx, r.pool.workers, r.call("packing the chart"), files))
}

// Extract returns the archive of a chart that is in a directory of another chart's archive.
func (r Renderer) Extract(ctx context.Context, packed *kdu.Blob, directory string) (*kdu.Blob, error) {
	part := archive.ExtractRequest{Archive: packed, Directory: directory}
	return asBlob(archive.Extract.Do(ctx, r.pool.workers, r.call("packing the chart"), part))
}

// Add returns a copy of an archive with more files.
func (r Renderer) Add(ctx context.Context, packed *kdu.Blob, files map[string][]byte) (*kdu.Blob, error) {
	return asBlob(archive.Add.Do(ctx, r.pool.workers, r.call("packing the chart"), archive.AddRequest{Archive: packed, Files: files}))
}

func asBlob(packed []byte, err error) (*kdu.Blob, error) {
	if err != nil {
		return nil, err
	}
	return kdu.BlobOf(packed), nil
}

// ParseIndex returns the entries of a repository's index by chart name. It gets as much time as a download.
func (r Renderer) ParseIndex(ctx context.Context, text *kdu.Blob) (map[string][]index.Entry, error) {
	call := r.call("reading the index")
	call.Time = r.pool.limits.FetchTime
	call.Memory = indexMemoryFactor * text.Size
	return index.Parse.Do(ctx, r.pool.workers, call, text)
}

// CheckValues refuses values layers that cannot be parsed. Layers with a URL must have been downloaded.
func (r Renderer) CheckValues(ctx context.Context, layers []*kdumgrv1.ValuesLayer) error {
	if len(layers) == 0 {
		return nil
	}
	_, err := render.CheckValues.Do(ctx, r.pool.workers, r.call("reading the values"), worker.Wrap(&kdumgrv1.RenderRequest{Values: layers}))
	return err
}

// DefaultHelm returns the engine for a new release whose request names none. A request for Helm's treatment of values comes
// from a caller that stands in for Helm 3, so it does not get the server's default.
func (r Renderer) DefaultHelm(helmValues bool) kdu.HelmVersion {
	if helmValues {
		return kdu.Helm3
	}
	return r.pool.DefaultHelm
}

// LookupLimit returns how much the lookups of one render may read, and the pool to reserve that memory from.
func (r Renderer) LookupLimit() (kdu.Limit[kdu.Bytes], *memory.Pool) {
	return r.pool.limits.Lookup, r.pool.lookups
}

// Render and AllValues are functions and not methods, because a Renderer is used outside the connector,
// where Helm's and Kubernetes' types must not appear.

// Render runs a render job. lookup answers the templates' lookup calls; if it is nil, they find nothing.
func Render(ctx context.Context, r Renderer, job render.Job, lookup func(kube.Ref) (*kube.Object, error)) (render.Output, error) {
	call := r.call("rendering the chart")
	if lookup != nil {
		call.Answer = render.LookupHandler(lookup)
	}
	out, err := render.Task.Do(ctx, r.pool.workers, call, job)
	out.Chart = r.pool.shareChart(out.Chart)
	return out, err
}

// AllValues returns a job's previous values merged with its chart's defaults.
func AllValues(ctx context.Context, r Renderer, job render.Job) (values.Values, error) {
	text, err := render.AllValues.Do(ctx, r.pool.workers, r.call("reading the values"), job)
	if err != nil {
		return nil, err
	}
	return values.FromJSON(text)
}
