package catalog

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// verify checks the chart against the request's keyring, as `helm verify` does. It uses the request's
// provenance file, or else the provenance file at the chart's source.
func (s *Scope) verify(ctx context.Context, chart fetchedChart, spec *kdumgrv1.Chart) error {
	getProvenance := func(ctx context.Context) ([]byte, error) {
		if len(spec.GetProvenance()) > 0 {
			return spec.GetProvenance(), nil
		}
		if chart.fetchProvenance == nil {
			return nil, kdu.FieldErrorf(kdu.NotVerified, "chart.provenance",
				"is required with verify, because this kind of source has no provenance file")
		}
		file, err := chart.fetchProvenance(ctx, s.spool)
		if err != nil {
			return nil, err
		}
		return s.load(ctx, file)
	}
	return s.renderer.VerifyProvenance(ctx, chart.archive, chart.fileName, spec.GetKeyring(), getProvenance)
}
