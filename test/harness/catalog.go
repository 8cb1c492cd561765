package harness

import (
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// ChartOption changes the Chart of a request.
type ChartOption func(*kdumgrv1.Chart)

// Version sets the chart's version or version constraint.
func Version(text string) ChartOption { return func(c *kdumgrv1.Chart) { c.Version = text } }

// Credentials sets the credentials for the chart's source.
func Credentials(with *kdumgrv1.Credentials) ChartOption {
	return func(c *kdumgrv1.Chart) { c.Credentials = with }
}

// RepositoryURL sets the repository in which the chart is looked up.
func RepositoryURL(url string) ChartOption { return func(c *kdumgrv1.Chart) { c.RepositoryUrl = url } }

func applyChartOptions(c *kdumgrv1.Chart, opts []ChartOption) *kdumgrv1.Chart {
	for _, add := range opts {
		add(c)
	}
	return c
}

// Ref returns a chart by reference, such as "vendor/amf:1.0.0" or a URL.
func Ref(text string, opts ...ChartOption) *kdumgrv1.Chart {
	return applyChartOptions(&kdumgrv1.Chart{Source: &kdumgrv1.Chart_Ref{Ref: text}}, opts)
}

// Archive returns a chart whose archive is in the request.
func Archive(archive []byte, opts ...ChartOption) *kdumgrv1.Chart {
	return applyChartOptions(&kdumgrv1.Chart{Source: &kdumgrv1.Chart_Archive{Archive: archive}}, opts)
}

// StorePath returns a chart at a path in the server's file store.
func StorePath(path string, opts ...ChartOption) *kdumgrv1.Chart {
	return applyChartOptions(&kdumgrv1.Chart{Source: &kdumgrv1.Chart_StorePath{StorePath: path}}, opts)
}

// ByDigest returns a chart that the server has stored.
func ByDigest(digest string) *kdumgrv1.Chart {
	return &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Digest{Digest: digest}}
}

// TryAddRepository calls AddRepository.
func (f *Fixture) TryAddRepository(name, url string, credentials *kdumgrv1.Credentials) error {
	return ErrOf(f.Server.AddRepository(f.Ctx,
		&kdumgrv1.AddRepositoryRequest{ClusterId: f.ClusterID, Name: name, Url: url, Credentials: credentials}))
}

// AddRepository is TryAddRepository for a call that must succeed.
func (f *Fixture) AddRepository(name, url string, credentials *kdumgrv1.Credentials) {
	f.Helper()
	require.NoError(f, f.TryAddRepository(name, url, credentials))
}

// Repositories returns a line for each repository. It reads pages of two, and checks that no page has the password.
func (f *Fixture) Repositories() (lines []string) {
	f.Helper()
	for req := (&kdumgrv1.ListRepositoriesRequest{ClusterId: f.ClusterID, PageSize: 2}); ; {
		resp, err := f.Server.ListRepositories(f.Ctx, req)
		require.NoError(f, err)
		require.NotContains(f, resp.String(), "sesame")
		for _, r := range resp.GetRepositories() {
			lines = append(lines, r.GetClusterId()+"/"+r.GetName()+" "+strings.TrimPrefix(r.GetOrigin().String(), "REPOSITORY_ORIGIN_"))
		}
		if req.PageToken = resp.GetNextPageToken(); req.GetPageToken() == "" {
			return lines
		}
	}
}

// TryUpload calls UploadChart.
func (f *Fixture) TryUpload(archive []byte) (*kdumgrv1.UploadChartResponse, error) {
	f.Helper()
	stream, err := f.Server.UploadChart(f.Ctx)
	require.NoError(f, err)
	for chunk := range slices.Chunk(archive, 1<<20) {
		// If the server has ended the stream, CloseAndRecv returns the reason.
		if stream.Send(&kdumgrv1.UploadChartRequest{Chunk: chunk}) != nil {
			break
		}
	}
	return stream.CloseAndRecv()
}

// TryInspect calls InspectChart.
func (f *Fixture) TryInspect(c *kdumgrv1.Chart) (*kdumgrv1.InspectChartResponse, error) {
	return f.Server.InspectChart(f.Ctx, &kdumgrv1.InspectChartRequest{ClusterId: f.ClusterID, Chart: c})
}

// Inspect is TryInspect for a call that must succeed.
func (f *Fixture) Inspect(c *kdumgrv1.Chart) *kdumgrv1.InspectChartResponse {
	f.Helper()
	resp, err := f.TryInspect(c)
	require.NoError(f, err)
	return resp
}

// ResolveVersion returns the version that the server chooses for a chart.
func (f *Fixture) ResolveVersion(c *kdumgrv1.Chart) string {
	f.Helper()
	return f.Inspect(c).GetMetadata().GetVersion()
}

// RenderOption changes the request of a Render.
type RenderOption func(*kdumgrv1.RenderRequest)

// RenderWith sets the values and the post-render settings of a Render, from the options of an Install.
func RenderWith(opts ...Option) RenderOption {
	return func(r *kdumgrv1.RenderRequest) {
		change := (&Fixture{}).Request(opts)
		r.Values, r.PostRender = change.GetValues(), change.GetPostRender()
	}
}

// Validate makes a Render check its objects against the cluster.
func Validate(r *kdumgrv1.RenderRequest) { r.Validate = true }

// TryRender calls Render.
func (f *Fixture) TryRender(c *kdumgrv1.Chart, opts ...RenderOption) (*kdumgrv1.RenderResponse, error) {
	req := &kdumgrv1.RenderRequest{Chart: c, ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release}
	for _, add := range opts {
		add(req)
	}
	return f.Server.Render(f.Ctx, req)
}

// Render is TryRender for a call that must succeed.
func (f *Fixture) Render(c *kdumgrv1.Chart, opts ...RenderOption) *kdumgrv1.RenderResponse {
	f.Helper()
	resp, err := f.TryRender(c, opts...)
	require.NoError(f, err)
	return resp
}

// RenderText returns the output of a template.
func (f *Fixture) RenderText(template string, opts ...RenderOption) string {
	f.Helper()
	return f.Render(Archive(f.Pack(Files{"templates/NOTES.txt": template})), opts...).GetNotes()
}
