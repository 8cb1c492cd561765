package lifecycle

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// changeRequest is a request to change an instance.
type changeRequest interface {
	proto.Message
	GetOptions() *kdumgrv1.Options
}

// contentRequest is one that gives the instance new content.
type contentRequest interface {
	changeRequest
	GetChart() *kdumgrv1.Chart
	GetValues() []*kdumgrv1.ValuesLayer
	GetLabels() map[string]string
	GetNamespaceLabels() map[string]string
}

func optionsOf(req changeRequest) kdu.Options { return kdu.Options{Options: req.GetOptions()} }

// checkContent refuses what is wrong whatever the cluster holds. It returns the name of the
// request's chart, if it has one.
func checkContent(req contentRequest) (chartName string, err error) {
	err = cmp.Or(
		optionsOf(req).Check(),
		kdu.CheckLabels(req.GetLabels()),
		connector.CheckNamespaceLabels(req.GetNamespaceLabels()),
		connector.CheckValues(req.GetValues()),
	)
	if err != nil || req.GetChart() == nil {
		return "", err
	}
	return connector.CheckChart(req.GetChart().GetArchive())
}

// submitContent moves the request's chart, if any, to the file store, and runs the change.
func (s *Service) submitContent(ctx context.Context, kind kdumgrv1.OperationKind, target kdu.Target, req contentRequest) (*recordv1.Operation, error) {
	var digest kdu.Digest
	if chart := req.GetChart(); chart != nil {
		var err error
		if digest, err = s.files.PutChart(ctx, chart.GetArchive()); err != nil {
			return nil, err
		}
		chart.Source = nil
	}
	return s.submit(ctx, kind, target, req, digest)
}

// submit runs a change as an operation.
func (s *Service) submit(ctx context.Context, kind kdumgrv1.OperationKind, target kdu.Target, req changeRequest, chart kdu.Digest) (*recordv1.Operation, error) {
	return s.operations.Do(ctx, operation.Spec{
		Kind: kind, Target: target, Request: req, Chart: chart,
		// The change and its undo each have the timeout, and then time to settle the records.
		Lifetime: 2 * (optionsOf(req).Timeout() + settleTime),
	})
}
