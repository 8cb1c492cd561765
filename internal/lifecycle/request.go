package lifecycle

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// changeRequest is a request to change an instance.
type changeRequest interface {
	operation.Request
	kdu.InstanceRef
	GetOptions() *kdumgrv1.Options
}

// existingRequest is a request to change an instance that already exists.
type existingRequest interface {
	changeRequest
	GetExpectedRevision() int32
}

// contentRequest is a request with a chart or values.
type contentRequest interface {
	proto.Message
	GetRendered() *kdumgrv1.Rendered
	GetRenderOnly() bool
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

// submit resolves a request and has it accepted as an operation. Unless the request is async, it then
// waits for the operation's end. If the request id was seen before, submit returns the earlier request's
// operation, and resolves nothing.
func submit[R changeRequest](ctx context.Context, s *Service, kind kdumgrv1.OperationKind, req R, resolve resolveFunc[R],
) (*kdumgrv1.Operation, *kdumgrv1.Instance, error) {
	record, err := submitSpec(ctx, s, operation.Spec{Kind: kind}, req, resolve)
	op, instance := record.GetOperation(), record.GetInstance()
	if instance == nil || op.GetState() != kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED {
		instance = instanceWithoutRevision(kdu.TargetOf(op), kdumgrv1.InstanceState_INSTANCE_STATE_UNSPECIFIED)
	}
	return op, instance, err
}

// submitSpec is submit for a spec that already has its kind and, for a child operation, its parent.
func submitSpec[R changeRequest](ctx context.Context, s *Service, spec operation.Spec, req R, resolve resolveFunc[R],
) (*recordv1.Operation, error) {
	requested, err := checkRequest(req)
	if err != nil {
		return nil, err
	}
	return s.operations.Submit(ctx, req, requested, func(ctx context.Context) (operation.Spec, error) {
		r, err := resolve(ctx, req, requested)
		if err != nil {
			return operation.Spec{}, err
		}
		defer r.close()
		spec.Target, spec.Timeout, spec.Warnings = r.target, optionsOf(req).Timeout(), r.warnings()
		hold := s.catalog.NewHold()
		spec.Chart, err = r.storeChart(ctx, hold)
		if err != nil {
			hold.Drop(ctx)
			return operation.Spec{}, err
		}
		spec.ChartHold, spec.OnRefused = hold.Name(), func() { hold.Drop(ctx) }
		return spec, nil
	})
}

// checkRequest checks the fields that all changes have, and returns the target as the request names it.
func checkRequest(req changeRequest) (kdu.Target, error) {
	if existing, ok := req.(existingRequest); ok && existing.GetExpectedRevision() < 0 {
		return kdu.Target{}, kdu.FieldErrorf(kdu.InvalidArgument, "expected_revision",
			"%d is negative; 0 accepts any revision", existing.GetExpectedRevision())
	}
	if err := operation.CheckRequestID(req); err != nil {
		return kdu.Target{}, err
	}
	target, err := kdu.ParseTarget(req)
	if err != nil {
		return kdu.Target{}, err
	}
	if err := connector.CheckReleaseLabels(req.GetOptions().GetReleaseLabels()); err != nil {
		return kdu.Target{}, err
	}
	return target, optionsOf(req).Check()
}

func checkRevision(revision int32) error {
	if revision < 0 {
		return kdu.FieldErrorf(kdu.InvalidArgument, "revision", "%d is negative", revision)
	}
	return nil
}

// checkNames bounds a list of object names.
func checkNames(field string, names []string) error {
	const maxNames, maxBytes = 1000, 300
	if len(names) > maxNames || slices.ContainsFunc(names, func(name string) bool { return len(name) > maxBytes }) {
		return kdu.FieldErrorf(kdu.InvalidArgument, field, "may have at most %d names, each of at most %d bytes", maxNames, maxBytes)
	}
	return nil
}
