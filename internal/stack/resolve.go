package stack

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// maxParallelChecks is how many apps are resolved or planned at a time.
	maxParallelChecks = 8
	// maxRequestBytes keeps the operation's record, which has the values of all the apps, within a MongoDB document.
	maxRequestBytes = 8 << 20
)

// resolve refuses a request whose failure can be foreseen. It also edits the request: each chart becomes a
// digest in the file store, and each values URL becomes its text. So the operation needs no repository.
func (s *Service) resolve(ctx context.Context, target kdu.Target, req *kdumgrv1.ApplyStackRequest, hold *lifecycle.ChartHold,
) (warnings []string, err error) {
	l, _, err := s.loadLayout(ctx, target, req)
	if err != nil {
		return nil, err
	}
	warnings, err = s.resolveApps(ctx, l, hold)
	if err != nil {
		return nil, err
	}
	return append(warnings, l.crossClusterWarnings()...), nil
}

// loadLayout checks that the stack's cluster is registered, and sets the request's namespace if it is empty.
// It returns the request's layout, and the stored stack or nil.
func (s *Service) loadLayout(ctx context.Context, target kdu.Target, req *kdumgrv1.ApplyStackRequest) (*layout, *kdumgrv1.Stack, error) {
	if _, err := s.store.Cluster(ctx, target.Cluster); err != nil {
		return nil, nil, err
	}
	stored, err := s.storedStack(ctx, target)
	if err != nil {
		return nil, nil, err
	}
	req.Namespace = cmp.Or(req.GetNamespace(), stored.GetNamespace(), target.Name)
	if stored != nil && stored.GetNamespace() != req.GetNamespace() {
		return nil, nil, kdu.FieldErrorf(kdu.InvalidArgument, "namespace",
			"%s is in namespace %q, and cannot move: keep that namespace, or delete the stack first", target, stored.GetNamespace())
	}
	l, err := newLayout(target, req)
	if err != nil {
		return nil, nil, err
	}
	// In the operation's record, a digest takes the place of each chart.
	const digestBytes = 80
	size := proto.Size(req)
	for _, spec := range l.all() {
		size += digestBytes - proto.Size(spec.upgrade.GetChart())
	}
	return l, stored, l.addToSize(size)
}

// addToSize counts bytes of the stored request, and refuses a request that is too large.
func (l *layout) addToSize(bytes int) error {
	if size := l.size.Add(int64(bytes)); size > maxRequestBytes {
		return kdu.FieldErrorf(kdu.LimitExceeded, "apps",
			"the apps take at least %d bytes without their charts, and the limit is %d: send fewer values, or split the stack", size, maxRequestBytes)
	}
	return nil
}

// countDownloads counts the values that an app's URLs have led to. resolved is the app's request after the downloads.
func (l *layout) countDownloads(spec *appSpec, resolved *kdumgrv1.UpgradeRequest) error {
	bytes := 0
	for i, layer := range spec.upgrade.GetValues() {
		if layer.GetUrl() != "" {
			bytes += len(resolved.GetValues()[i].GetYaml())
		}
	}
	return l.addToSize(bytes)
}

// resolveApps resolves the apps concurrently, and starts no more after an error. If several apps fail,
// it returns the error of the first in the list, not the error that came first.
func (s *Service) resolveApps(ctx context.Context, l *layout, hold *lifecycle.ChartHold) ([]string, error) {
	specs := l.all()
	warnings, errs := make([][]string, len(specs)), make([]error, len(specs))
	var anyFailed atomic.Bool
	var checks errgroup.Group
	checks.SetLimit(maxParallelChecks)
	for i, spec := range specs {
		checks.Go(func() error {
			if anyFailed.Load() {
				return nil
			}
			warnings[i], errs[i] = s.resolveApp(ctx, l, spec, hold)
			if errs[i] != nil {
				anyFailed.Store(true)
			}
			return nil
		})
	}
	_ = checks.Wait() // The errors are in errs.
	for i, err := range errs {
		if err != nil {
			return nil, specs[i].wrapError(err)
		}
	}
	return slices.Concat(warnings...), nil
}

func (s *Service) resolveApp(ctx context.Context, l *layout, spec *appSpec, hold *lifecycle.ChartHold) ([]string, error) {
	// The real addresses are not known until the dependencies run, so the check uses a copy with placeholders.
	resolved, err := spec.withAddresses(func(from *kdumgrv1.FromApp) (string, error) { return placeholderFor(from), nil })
	if err != nil {
		return nil, err
	}
	warnings, err := s.lifecycle.ResolveStackApp(ctx, spec.stackApp, resolved, hold)
	if err != nil {
		return nil, err
	}
	if err := l.countDownloads(spec, resolved); err != nil {
		return nil, err
	}
	// Edit the chart and the layers in place, because the stack's request shares them.
	chart := spec.upgrade.GetChart()
	chart.Reset()
	chart.Source = resolved.GetChart().GetSource()
	for i, layer := range spec.upgrade.GetValues() {
		if layer.GetFromApp() == nil {
			layer.Source, layer.Credentials = resolved.GetValues()[i].GetSource(), nil
		}
	}
	return prefixWithApp(spec.app, warnings...), nil
}
