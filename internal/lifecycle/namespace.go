package lifecycle

import (
	"context"
	"fmt"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// CreateStackNamespace creates a stack's own namespace, unless it exists.
func (s *Service) CreateStackNamespace(ctx context.Context, run *operation.Run, name, stack string, options *kdumgrv1.Options) error {
	create := func(ctx context.Context, cluster *connector.Cluster) error {
		_, err := cluster.EnsureNamespace(ctx, name, stack)
		return err
	}
	return s.onCluster(ctx, run, run.Target().Cluster, options, "creating the namespace", create)
}

// DeleteStackNamespace deletes the target's namespace if the stack created it and nothing else uses it.
func (s *Service) DeleteStackNamespace(ctx context.Context, run *operation.Run, target kdu.Target, stack string, options *kdumgrv1.Options,
) error {
	remove := func(ctx context.Context, cluster *connector.Cluster) error {
		req := connector.OpenRequest{Target: target, Operation: run, Options: kdu.Options{Options: options}}
		return cluster.DeleteNamespace(ctx, req, connector.NamespaceDeletion{Stack: stack, InUse: s.namespaceInUse(target)})
	}
	err := s.onCluster(ctx, run, target.Cluster, options, "deleting the namespace "+target.Namespace, remove)
	if kdu.Is(err, kdu.ClusterNotFound) {
		return nil
	}
	return err
}

// onCluster runs a step of a stack's own operation on a cluster, within the options' timeout.
func (s *Service) onCluster(ctx context.Context, run *operation.Run, id kdu.ClusterID, options *kdumgrv1.Options, doing string,
	do func(context.Context, *connector.Cluster) error,
) error {
	ctx, cancel := context.WithTimeout(ctx, kdu.Options{Options: options}.Timeout())
	defer cancel()
	policy := retryPolicy(run, false)
	err := retry.WhileStoreUnavailable(ctx, func(ctx context.Context) error {
		cluster, err := s.connector.Cluster(ctx, id, kdu.ClusterCredentials)
		if err != nil {
			return err
		}
		return do(ctx, cluster.WithRetry(policy))
	})
	return kdu.FromContextError(ctx, err, doing)
}

// namespaceInUse returns a function that names an install which is about to use the target's namespace,
// or returns "". Such an install may not have created anything in the namespace yet.
func (s *Service) namespaceInUse(target kdu.Target) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		var active []*recordv1.Operation
		err := retry.WhileStoreUnavailable(ctx, func(ctx context.Context) (err error) {
			active, err = s.store.ActiveOperations(ctx, kdu.Target{Cluster: target.Cluster, Namespace: target.Namespace})
			return err
		})
		if err != nil {
			return "", err
		}
		if i := slices.IndexFunc(active, mayInstall); i >= 0 {
			return fmt.Sprintf("%q is being installed in it", active[i].GetOperation().GetName()), nil
		}
		return "", nil
	}
}
