package lifecycle

import (
	"cmp"
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/catalog"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// changeRequest is a request to change an instance.
type changeRequest interface {
	operation.Request
	kdu.InstanceRef
	GetOptions() *kdumgrv1.Options
}

// existingRequest is one for an instance that exists.
type existingRequest interface {
	changeRequest
	GetExpectedRevision() int32
}

// contentRequest is one that gives the instance new content.
type contentRequest interface {
	GetChart() *kdumgrv1.Chart
	GetValues() []*kdumgrv1.ValuesLayer
	GetLabels() map[string]string
	GetNamespaceLabels() map[string]string
	GetPostRender() *kdumgrv1.PostRender
	GetRegistryCredentials() []*kdumgrv1.RegistryCredential
}

func optionsOf(req changeRequest) kdu.Options {
	return kdu.Options{Options: cmp.Or(req.GetOptions(), &kdumgrv1.Options{})}
}

// submit runs a change as an operation, or joins the one that the same request began. check refuses
// what is wrong whatever the cluster holds, and completes the spec's target.
func (s *Service) submit(ctx context.Context, kind kdumgrv1.OperationKind, req changeRequest, check func(context.Context, *operation.Spec) error,
) (*kdumgrv1.Operation, *kdumgrv1.Instance, error) {
	spelt, err := kdu.ParseTarget(req)
	if existing, ok := req.(existingRequest); ok && existing.GetExpectedRevision() < 0 {
		err = kdu.FieldErrorf(kdu.InvalidArgument, "expected_revision", "%d is negative; 0 is for any", existing.GetExpectedRevision())
	}
	if err := cmp.Or(err, optionsOf(req).Check()); err != nil {
		return nil, nil, err
	}
	record, err := s.operations.Submit(ctx, req, spelt, func(ctx context.Context) (operation.Spec, error) {
		spec := operation.Spec{Kind: kind, Target: spelt, Timeout: optionsOf(req).Timeout()}
		err := check(ctx, &spec)
		return spec, err
	})
	op, instance := record.GetOperation(), record.GetInstance()
	if instance == nil || op.GetState() != kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED {
		instance = instanceAt(kdu.TargetOf(op), kdumgrv1.InstanceState_INSTANCE_STATE_UNSPECIFIED)
	}
	return op, instance, err
}

// submitTo is submit for a change that has only to find its instance, unless something is wrong with it.
func (s *Service) submitTo(ctx context.Context, kind kdumgrv1.OperationKind, req existingRequest, wrong error) (*kdumgrv1.Operation, *kdumgrv1.Instance, error) {
	return s.submit(ctx, kind, req, func(ctx context.Context, spec *operation.Spec) (err error) {
		if wrong == nil {
			spec.Target, _, err = s.locate(ctx, spec.Target)
		}
		return cmp.Or(wrong, err)
	})
}

// placer completes a change's target, and returns its chart if it names one.
type placer func(context.Context, *catalog.View, *kdu.Target) (catalog.Chart, error)

// takingContent returns submit's check for a change that brings content.
func (s *Service) takingContent(req contentRequest, place placer) func(context.Context, *operation.Spec) error {
	return func(ctx context.Context, spec *operation.Spec) error {
		view := s.catalog.For(spec.Target.Cluster)
		chart, err := place(ctx, view, &spec.Target)
		if err != nil {
			return err
		}
		return keepChart(ctx, view, chart, req.GetChart(), spec)
	}
}

// findContent checks a request's content and fetches what it names, so that its operation needs no repository.
func findContent(ctx context.Context, view *catalog.View, req contentRequest) (catalog.Chart, error) {
	err := cmp.Or(
		kdu.CheckLabels(req.GetLabels()),
		connector.CheckNamespaceLabels(req.GetNamespaceLabels()),
		connector.CheckPostRender(req.GetPostRender()),
		connector.CheckRegistryCredentials(req.GetRegistryCredentials()),
	)
	if err == nil {
		err = view.ResolveValues(ctx, req.GetValues())
	}
	if err != nil {
		return catalog.Chart{}, err
	}
	return findChart(ctx, view, req.GetChart())
}

// findChart returns a chart that can be installed, or none if none is named.
func findChart(ctx context.Context, view *catalog.View, named *kdumgrv1.Chart) (chart catalog.Chart, err error) {
	if named != nil {
		chart, err = view.Chart(ctx, named)
	}
	return chart, cmp.Or(err, chart.CheckInstallable())
}

// keepChart moves a request's chart, if it has one, to the file store.
func keepChart(ctx context.Context, view *catalog.View, chart catalog.Chart, named *kdumgrv1.Chart, spec *operation.Spec) (err error) {
	if spec.Warnings = view.Warnings; named != nil {
		named.Reset()
		spec.Chart, err = view.StoreChart(ctx, chart.Archive)
	}
	return err
}

func checkRevision(revision int32) error {
	if revision < 0 {
		return kdu.FieldErrorf(kdu.InvalidArgument, "revision", "%d is negative", revision)
	}
	return nil
}

// checkNames bounds a list of objects' names.
func checkNames(field string, names []string) error {
	const most, longest = 1000, 300
	if len(names) > most || slices.ContainsFunc(names, func(name string) bool { return len(name) > longest }) {
		return kdu.FieldErrorf(kdu.InvalidArgument, field, "may have %d names of %d bytes at most", most, longest)
	}
	return nil
}
