package remote

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// chartAccept is the Accept header with which Helm downloads an archive and its provenance file. Without the header,
// an API such as that of GitHub's release assets answers with a description of the file.
const chartAccept = "application/gzip,application/octet-stream"

// ResolvedChart is one version of a chart on a web server or in a registry. It has not been downloaded yet.
type ResolvedChart struct {
	Address Address
	// Digest is the archive's expected digest, if the source gives one.
	Digest kdu.Digest
	// FileName is the name that the provenance file must give the archive. It is empty if any name will do.
	FileName string
	// NamedByTag is true if the requested version was a tag such as 20240115, which need not be the chart's own version.
	NamedByTag bool

	FetchArchive, FetchProvenance func(context.Context, Spool) (*kdu.Blob, error)
}

// ResolveChart finds the chart at an address. In a registry it chooses a version. For the URL of an
// archive it makes no request, and ignores the constraint.
func (c *Client) ResolveChart(ctx context.Context, address Address, constraint VersionConstraint) (ResolvedChart, error) {
	if address.IsOCI() {
		return c.resolveInRegistry(ctx, address, constraint)
	}
	fetcher := func(fetch FetchRequest) func(context.Context, Spool) (*kdu.Blob, error) {
		fetch.Accept = chartAccept
		return func(ctx context.Context, spool Spool) (*kdu.Blob, error) {
			file, err := c.Fetch(ctx, fetch, spool)
			return file.Content, err
		}
	}
	return ResolvedChart{
		Address:         address,
		FetchArchive:    fetcher(FetchRequest{Address: address, Limit: c.limits.Archive, NotFound: kdu.ChartNotFound, Compressed: true}),
		FetchProvenance: fetcher(FetchRequest{Address: address.WithSuffix(".prov"), Limit: c.limits.File, NotFound: kdu.NotVerified}),
	}, nil
}
