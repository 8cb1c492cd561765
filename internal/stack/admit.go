package stack

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// admitWidth is how many apps are checked at a time.
	admitWidth = 8
	// maxRequestBytes keeps an operation's record, which has all the apps' values, within a MongoDB document.
	maxRequestBytes = 8 << 20
)

// prepare gives a request its namespace, and returns its layout and the stack as recorded, if it is.
func (s *Service) prepare(ctx context.Context, target kdu.Target, req *kdumgrv1.ApplyStackRequest) (*layout, *kdumgrv1.Stack, error) {
	recorded, err := s.recorded(ctx, target)
	if err != nil {
		return nil, nil, err
	}
	req.Namespace = cmp.Or(req.GetNamespace(), recorded.GetNamespace(), target.Name)
	if recorded != nil && recorded.GetNamespace() != req.GetNamespace() {
		return nil, nil, kdu.FieldErrorf(kdu.InvalidArgument, "namespace", "%s is in %q, and cannot move: delete it first", target, recorded.GetNamespace())
	}
	l, err := layOut(target, req)
	return l, recorded, err
}

// admit refuses a request that would fail for what can be known now. It leaves the request with
// digests for its charts and texts for its URLs, so that the operation needs no repository.
func (s *Service) admit(ctx context.Context, target kdu.Target, req *kdumgrv1.ApplyStackRequest) ([]string, error) {
	l, _, err := s.prepare(ctx, target, req)
	if err != nil {
		return nil, err
	}
	members := l.members()
	warnings, errs := make([][]string, len(members)), make([]error, len(members))
	var group errgroup.Group
	var refused atomic.Bool
	group.SetLimit(admitWidth)
	for i, m := range members {
		group.Go(func() error {
			if !refused.Load() {
				warnings[i], errs[i] = s.admitMember(ctx, m)
				refused.CompareAndSwap(false, errs[i] != nil)
			}
			return nil
		})
	}
	if err := cmp.Or(group.Wait(), cmp.Or(errs...)); err != nil {
		return nil, err
	}
	if size := proto.Size(req); size > maxRequestBytes {
		return nil, kdu.FieldErrorf(kdu.LimitExceeded, "apps", "without their charts they take %d bytes, and the limit is %d", size, maxRequestBytes)
	}
	return append(slices.Concat(warnings...), l.remoteAddresses()...), nil
}

func (s *Service) admitMember(ctx context.Context, m *member) (warnings []string, err error) {
	change, err := m.filled(standIn)
	if err == nil {
		warnings, err = s.lifecycle.ResolveStackApp(ctx, m.claim, change)
	}
	if err != nil {
		return nil, kdu.InParentField(m.field, err)
	}
	m.change.GetChart().Reset()
	m.change.GetChart().Source = change.GetChart().GetSource()
	for i, layer := range m.change.GetValues() {
		if layer.GetFromApp() == nil {
			layer.Source, layer.Credentials = change.GetValues()[i].GetSource(), nil
		}
	}
	return about(m.app, warnings), nil
}

func about(app *kdumgrv1.StackApp, warnings []string) (named []string) {
	for _, warning := range warnings {
		named = append(named, app.GetName()+": "+warning)
	}
	return named
}
