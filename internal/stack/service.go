// Package stack deploys and removes stacks. A stack is an optional environment, which the API calls
// its init, and a list of apps. Each of these is an ordinary instance, which a child operation of the
// stack's operation installs, upgrades or uninstalls.
//
// Start reading at apply.go and delete.go.
package stack

import (
	"cmp"
	"context"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// operationTimeout is only a backstop for a stack's operation, because each child has its own timeout.
	operationTimeout = 7 * 24 * time.Hour
	// defaultMaxParallel is how many apps are changed at a time, unless the request says otherwise.
	defaultMaxParallel = 8
)

// Service manages stacks. It is safe for concurrent use.
type Service struct {
	lifecycle  *lifecycle.Service
	operations *operation.Runner
	store      *store.Store
}

// New returns a service that submits its operations to the runner. The runner must be given its Handlers.
func New(instances *lifecycle.Service, records *store.Store, runner *operation.Runner) *Service {
	runner.RegisterParents(kdumgrv1.OperationKind_OPERATION_KIND_APPLY_STACK, kdumgrv1.OperationKind_OPERATION_KIND_DELETE_STACK)
	return &Service{lifecycle: instances, operations: runner, store: records}
}

// Handlers returns the functions that carry out the service's operations.
func (s *Service) Handlers() operation.Handlers {
	return operation.Handlers{
		kdumgrv1.OperationKind_OPERATION_KIND_APPLY_STACK:  s.runApply,
		kdumgrv1.OperationKind_OPERATION_KIND_DELETE_STACK: s.runDelete,
	}
}

// stackRequest is a request that names a stack.
type stackRequest interface {
	GetClusterId() string
	GetName() string
}

func parseTarget(req stackRequest) (kdu.Target, error) {
	cluster, err := kdu.ParseClusterID(req.GetClusterId())
	if err != nil {
		return kdu.Target{}, err
	}
	if req.GetName() == "" {
		return kdu.Target{}, kdu.FieldErrorf(kdu.InvalidArgument, "name", "is required")
	}
	if err := kdu.CheckName(req.GetName()); err != nil {
		return kdu.Target{}, err
	}
	return kdu.StackTarget(cluster, req.GetName()), nil
}

// stackID returns the text by which instances and namespaces refer to the stack that owns them.
func stackID(target kdu.Target) string { return string(target.Cluster) + "/" + target.Name }

// storedStack returns a stack as its last operation left it, or nil if the store has no such stack.
func (s *Service) storedStack(ctx context.Context, target kdu.Target) (*kdumgrv1.Stack, error) {
	record, err := s.store.Stack(ctx, target)
	if kdu.Is(err, kdu.StackNotFound) {
		return nil, nil
	}
	return record.GetStack(), err
}

// resultOf returns the stack in an operation's record. Before the operation has begun, the stack has only its name.
func resultOf(record *recordv1.Operation, target kdu.Target) *kdumgrv1.Stack {
	if stack := record.GetStack(); stack != nil {
		return stack
	}
	return &kdumgrv1.Stack{ClusterId: string(target.Cluster), Name: target.Name}
}

// allApps returns a new slice with the stack's init, if it has one, and then its apps.
func allApps(stack *kdumgrv1.Stack) []*kdumgrv1.StackApp {
	var apps []*kdumgrv1.StackApp
	if stack.GetInit() != nil {
		apps = append(apps, stack.GetInit())
	}
	return append(apps, stack.GetApps()...)
}

// prefixWithApp puts an app's name in front of each of its warnings.
func prefixWithApp(app *kdumgrv1.StackApp, warnings ...string) []string {
	var prefixed []string
	for _, warning := range warnings {
		prefixed = append(prefixed, app.GetName()+": "+warning)
	}
	return prefixed
}

// instanceOf returns the instance of one of a stack's apps.
func instanceOf(app *kdumgrv1.StackApp) kdu.Target {
	target := kdu.TargetOf(app)
	target.Name = cmp.Or(app.GetReleaseName(), app.GetName())
	return target
}
