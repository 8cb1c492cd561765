package stack

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// minParallelNamespaceDeletes is high because Kubernetes takes seconds to delete even an empty namespace.
const minParallelNamespaceDeletes = 32

// ownNamespace returns the stack's own namespace. In this file, a namespace is a kdu.Target without a name.
func ownNamespace(stack *kdumgrv1.Stack) kdu.Target {
	return kdu.Target{Cluster: kdu.ClusterID(stack.GetClusterId()), Namespace: stack.GetNamespace()}
}

func namespaceOf(app *kdumgrv1.StackApp) kdu.Target {
	return kdu.Target{Cluster: kdu.ClusterID(app.GetClusterId()), Namespace: app.GetNamespace()}
}

func namespacesOf(apps []*kdumgrv1.StackApp) []kdu.Target {
	var namespaces []kdu.Target
	for _, app := range apps {
		namespaces = append(namespaces, namespaceOf(app))
	}
	return namespaces
}

// unusedNamespaces returns the candidates in which none of the stack's apps is left, each of them once.
func unusedNamespaces(stack *kdumgrv1.Stack, candidates []kdu.Target) []kdu.Target {
	excluded := map[kdu.Target]bool{}
	for _, app := range allApps(stack) {
		if app.GetOutcome() != removed {
			excluded[namespaceOf(app)] = true
		}
	}
	var unused []kdu.Target
	for _, namespace := range candidates {
		if !excluded[namespace] {
			unused = append(unused, namespace)
			excluded[namespace] = true
		}
	}
	return unused
}

// deleteNamespaces deletes each of the namespaces that the stack created and that nothing else uses.
func (r *stackRun) deleteNamespaces(ctx context.Context, namespaces []kdu.Target, options *kdumgrv1.Options) error {
	var deletes errgroup.Group
	deletes.SetLimit(max(r.maxParallel, minParallelNamespaceDeletes))
	for _, namespace := range namespaces {
		deletes.Go(func() error {
			return r.lifecycle.DeleteStackNamespace(ctx, r.run, namespace, stackID(r.run.Target()), options)
		})
	}
	return deletes.Wait()
}
