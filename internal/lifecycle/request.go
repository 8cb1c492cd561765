package lifecycle

import (
	"cmp"
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// changeRequest is a request to change an instance.
type changeRequest interface {
	operation.Request
	kdu.Located
	GetOptions() *kdumgrv1.Options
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

func optionsOf(req changeRequest) kdu.Options { return kdu.Options{Options: req.GetOptions()} }

// submit runs a change as an operation, or joins the one that the same request began. check refuses
// what is wrong whatever the cluster holds, and completes the spec's target.
func (s *Service) submit(ctx context.Context, kind kdumgrv1.OperationKind, req changeRequest, check func(context.Context, *operation.Spec) error,
) (*kdumgrv1.Operation, *kdumgrv1.Instance, error) {
	spelt, err := kdu.ParseTarget(req)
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

// takeContent checks a request's content and fetches what it names, so that the operation needs no
// repository. The chart, if there is one, moves to the file store; its reference is returned.
func (s *Service) takeContent(ctx context.Context, req contentRequest, spec *operation.Spec) (reference string, err error) {
	view := s.catalog.For(spec.Target.Cluster)
	err = cmp.Or(
		kdu.CheckLabels(req.GetLabels()),
		connector.CheckNamespaceLabels(req.GetNamespaceLabels()),
		connector.CheckPostRender(req.GetPostRender()),
		connector.CheckRegistryCredentials(req.GetRegistryCredentials()),
	)
	if err == nil {
		err = view.Values(ctx, req.GetValues())
	}
	if err != nil || req.GetChart() == nil {
		return "", err
	}
	chart, err := view.Chart(ctx, req.GetChart())
	if err := cmp.Or(err, chart.CheckInstallable()); err != nil {
		return "", err
	}
	req.GetChart().Reset()
	spec.Chart, err = view.Keep(ctx, chart.Archive)
	spec.Warnings = view.Warnings
	return chart.Reference, err
}

func checkExpected(revision int32) error {
	if revision < 0 {
		return kdu.FieldErrorf(kdu.InvalidArgument, "expected_revision", "%d is negative; 0 is for any", revision)
	}
	return nil
}
