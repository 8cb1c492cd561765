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

// takeContent checks a request's content, and moves its chart, if it has one, to the file store. It
// returns that chart's name.
func (s *Service) takeContent(ctx context.Context, req contentRequest, spec *operation.Spec) (chartName string, err error) {
	err = cmp.Or(
		kdu.CheckLabels(req.GetLabels()),
		connector.CheckNamespaceLabels(req.GetNamespaceLabels()),
		connector.CheckValues(req.GetValues()),
	)
	chart := req.GetChart()
	if err != nil || chart == nil {
		return "", err
	}
	if chartName, err = connector.CheckChart(chart.GetArchive()); err != nil {
		return "", err
	}
	spec.Chart, err = s.files.PutChart(ctx, chart.GetArchive())
	chart.Source = nil
	return chartName, err
}

func checkExpected(revision int32) error {
	if revision < 0 {
		return kdu.FieldErrorf(kdu.InvalidArgument, "expected_revision", "%d is negative; 0 is for any", revision)
	}
	return nil
}
