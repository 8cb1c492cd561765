package lifecycle

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/catalog"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maxRenderedBytes keeps a request with its values within an operation's record.
const maxRenderedBytes = 4 * kdu.MiB

// resolveFunc refuses what is wrong with a request whatever state the release is in, and downloads all
// that the request names, so that its operation needs no repository. It replaces each values URL in the
// request with the downloaded text. target is as the request names it.
type resolveFunc[R changeRequest] func(ctx context.Context, req R, target kdu.Target) (resolved, error)

// resolved is what a resolveFunc has found. The caller must close it.
type resolved struct {
	// target has a namespace and a name.
	target kdu.Target
	// scope is nil for a verb that takes no chart.
	scope *catalog.Scope
	// source is the request's chart field, and chart what it names. Both are empty if the request has no chart.
	source *kdumgrv1.Chart
	chart  catalog.Chart
}

func (r resolved) warnings() []string {
	if r.scope == nil {
		return nil
	}
	return r.scope.Warnings
}

func (r resolved) close() {
	if r.scope != nil {
		r.scope.Close()
	}
}

// storeChart moves the chart, if there is one, from the request to the file store. The request is stored
// in the operation's record, where an archive would not fit and credentials do not belong.
func (r resolved) storeChart(ctx context.Context, hold *catalog.Hold) (kdu.Digest, error) {
	if r.source == nil {
		return "", nil
	}
	r.source.Reset()
	return r.chart.Archive.Digest, r.scope.HoldChart(ctx, r.chart.Archive, hold)
}

// resolveInstance resolves a request that only names an existing instance.
func (s *Service) resolveInstance(ctx context.Context, req changeRequest, target kdu.Target) (resolved, error) {
	target, _, err := s.locate(ctx, target, kdu.CredentialsOf(req))
	return resolved{target: target}, err
}

// resolveContent checks a request's content, and downloads its values and its chart.
func (s *Service) resolveContent(ctx context.Context, req contentRequest, target kdu.Target) (resolved, error) {
	if err := checkContent(req); err != nil {
		return resolved{}, err
	}
	scope := s.catalog.ForCredentials(target.Cluster, kdu.CredentialsOf(req))
	if err := scope.ResolveValues(ctx, req.GetValues()); err != nil {
		scope.Close()
		return resolved{}, err
	}
	return resolveChart(ctx, scope, req.GetChart(), target)
}

func checkContent(req contentRequest) error {
	if err := kdu.CheckLabels(req.GetLabels()); err != nil {
		return err
	}
	if err := connector.CheckNamespaceLabels(req.GetNamespaceLabels()); err != nil {
		return err
	}
	if err := connector.CheckPostRender(req.GetPostRender()); err != nil {
		return err
	}
	if err := connector.CheckRegistryCredentials(req.GetRegistryCredentials()); err != nil {
		return err
	}
	if size := kdu.Bytes(proto.Size(req.GetRendered())); size > maxRenderedBytes {
		return kdu.FieldErrorf(kdu.LimitExceeded, "rendered", "has %s, and the limit is %s", size, maxRenderedBytes)
	}
	return nil
}

// resolveChart downloads the chart, unless source is nil, and refuses one that cannot be installed. After an error, it
// has closed the scope.
func resolveChart(ctx context.Context, scope *catalog.Scope, source *kdumgrv1.Chart, target kdu.Target) (resolved, error) {
	if source == nil {
		return resolved{target: target, scope: scope}, nil
	}
	chart, err := scope.Chart(ctx, source)
	if err == nil {
		err = chart.CheckInstallable()
	}
	if err != nil {
		scope.Close()
		return resolved{}, err
	}
	return resolved{target: target, scope: scope, source: source, chart: chart}, nil
}
