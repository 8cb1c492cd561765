package action

import (
	"context"
	"fmt"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/namespace"
	"github.com/kdumgr/kdumgr/internal/connector/pullsecret"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The functions in this file delete what kdumgr creates beside a chart's objects.

func (r *Release) pullSecrets() pullsecret.Secrets {
	return pullsecret.Secrets{Client: r.state.Client, Namespace: r.state.Target.Namespace, Release: r.state.Target.Name}
}

// DropPullSecrets stops using the release's pull Secrets, except those for the given credentials. A
// Secret that no other release uses is deleted.
func (r *Release) DropPullSecrets(ctx context.Context, except []*kdumgrv1.RegistryCredential) error {
	return r.pullSecrets().Drop(ctx, except)
}

// NamespaceDeletion says who wants a namespace deleted.
type NamespaceDeletion struct {
	// Stack is the stack that wants it, or "" for an uninstall.
	Stack string
	// InUse is called last. It returns what else has begun to use the namespace, or "".
	InUse func(context.Context) (string, error)
}

// DeleteNamespace deletes the namespace of req.Target, which names no release.
func DeleteNamespace(ctx context.Context, c release.Cluster, req Request, deletion NamespaceDeletion) error {
	return newRelease(c.NewState(req.Target), req).DeleteNamespace(ctx, deletion)
}

// DeleteNamespace deletes the namespace of a release that was uninstalled, and waits until it is gone.
// If something still needs the namespace, it stays, and a warning says why.
func (r *Release) DeleteNamespace(ctx context.Context, deletion NamespaceDeletion) error {
	n, err := namespace.Get(ctx, r.state.Client, r.state.Target.Namespace)
	if err != nil || n.Absent() {
		return err
	}
	if deletable, err := r.isDeletable(ctx, n, deletion); !deletable {
		return err
	}

	if err := r.Reporter.Checkpoint("deleting the namespace " + n.Ref.Name); err != nil {
		return err
	}
	applier := r.newApplier()
	item := &apply.Item{Object: manifest.Object{Ref: n.Ref, Document: manifest.Document{Body: n.Live}}, Live: n.Live}
	if err := applier.Delete(ctx, []*apply.Item{item}); err != nil {
		return err
	}
	if r.options.GetSkipWait() {
		return nil
	}
	return applier.Wait(ctx, health.Deleted, item)
}

// isDeletable reports whether nothing needs the namespace any more. Otherwise it warns why the namespace stays.
func (r *Release) isDeletable(ctx context.Context, n *namespace.Namespace, deletion NamespaceDeletion) (bool, error) {
	blocker, err := r.namespaceBlocker(ctx, n, deletion)
	if kdu.Is(err, kdu.ClusterForbidden) {
		blocker, err = err.Error(), nil
	}
	if blocker != "" {
		r.Reporter.Warn(fmt.Sprintf("the namespace %s stays: %s", n.Ref.Name, blocker))
	}
	return blocker == "" && err == nil, err
}

func (r *Release) namespaceBlocker(ctx context.Context, n *namespace.Namespace, deletion NamespaceDeletion) (string, error) {
	if n.Live != nil && n.Live.GetDeletionTimestamp() != nil {
		return "", nil
	}
	blocker, err := n.DeletionBlocker(ctx, r.state.Owner(), deletion.Stack)
	if blocker != "" || err != nil {
		return blocker, err
	}
	return deletion.InUse(ctx)
}
