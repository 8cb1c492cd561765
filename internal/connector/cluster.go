package connector

import (
	"context"
	"time"

	"github.com/kdumgr/kdumgr/internal/connector/action"
	"github.com/kdumgr/kdumgr/internal/connector/namespace"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/connector/status"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Cluster is one Kubernetes cluster.
type Cluster struct{ releases release.Cluster }

// WithSensitiveKeys returns a copy of the cluster that masks the values under these keys. The keys come
// from kdumgr's store, because the Helm CLI drops the annotation that lists them in a release Secret.
func (c *Cluster) WithSensitiveKeys(keys []string) *Cluster {
	copied := *c
	copied.releases.KnownSensitiveKeys = keys
	return &copied
}

// WithRetry returns a copy of the cluster whose requests are retried as the policy says.
func (c *Cluster) WithRetry(policy *RetryPolicy) *Cluster {
	copied := *c
	copied.releases.Client = c.releases.Client.WithRetry(policy)
	return &copied
}

// Close drops the connections of a cluster from Dial.
func (c *Cluster) Close() { c.releases.Client.Close() }

// ClusterInfo is what Probe finds out.
type ClusterInfo struct {
	Version string
	// VersionWarning is set if kdumgr does not support that version.
	VersionWarning string
	// KubeSystemUID identifies the cluster. It is empty if the credentials may not read that namespace.
	KubeSystemUID string
	// Expiry is when the credentials expire, or zero if they do not say.
	Expiry time.Time
}

// Probe checks that the cluster answers, and that it accepts the credentials.
func (c *Cluster) Probe(ctx context.Context) (ClusterInfo, error) {
	client := c.releases.Client
	// Anybody may ask for the version, but discovery needs an authenticated user.
	apis, err := client.Discover(ctx)
	if err != nil {
		return ClusterInfo{}, err
	}
	info := ClusterInfo{Version: apis.Version.GitVersion, VersionWarning: apis.VersionWarning(), Expiry: client.Config().Expiry}
	system, err := namespace.Get(ctx, client, "kube-system")
	if err != nil {
		return ClusterInfo{}, err
	}
	if system.Live != nil {
		info.KubeSystemUID = string(system.Live.GetUID())
	}
	return info, nil
}

// Ping is like Probe, but sends one small request, and gives up when ctx ends.
func (c *Cluster) Ping(ctx context.Context) error { return c.releases.Client.Ping(ctx) }

// CredentialsExpiry returns when the kubeconfig's credentials expire, or zero if they do not say.
func (c *Cluster) CredentialsExpiry() time.Time { return c.releases.Client.Config().Expiry }

// KubeconfigForFileStore returns the kubeconfig in the form that is written to the file store.
func (c *Cluster) KubeconfigForFileStore() ([]byte, error) {
	return c.releases.Client.Config().ForFileStore()
}

// DefaultNamespace returns the namespace of the kubeconfig's context, or "default".
func (c *Cluster) DefaultNamespace() string { return c.releases.Client.Config().Namespace }

// EnsureNamespace creates a namespace unless it exists. stack is the stack that it is for, or "".
// verified is false if the credentials may neither read nor create the namespace.
func (c *Cluster) EnsureNamespace(ctx context.Context, name, stack string) (verified bool, err error) {
	return namespace.Ensure(ctx, c.releases.Client, name, stack)
}

// DeleteNamespace deletes the namespace of req.Target, or warns why it stays.
func (c *Cluster) DeleteNamespace(ctx context.Context, req OpenRequest, deletion NamespaceDeletion) error {
	return action.DeleteNamespace(ctx, c.releases, req, deletion)
}

// DryRunDeleteNamespace returns what DeleteNamespace would do after the planned uninstalls.
func (c *Cluster) DryRunDeleteNamespace(ctx context.Context, req OpenRequest, deletion NamespaceDeletion, after []PlannedUninstall,
) ([]*kdumgrv1.Change, error) {
	return action.DryRunDeleteNamespace(ctx, c.releases, req, deletion, after)
}

// Open reads a release for an operation to change. The release need not exist.
func (c *Cluster) Open(ctx context.Context, req OpenRequest) (*Release, error) {
	return action.Open(ctx, c.releases, req)
}

// RecoverPending marks as failed a revision that an ended operation has left pending. It returns the
// instance if the newest revision is that operation's, and else nil.
func (c *Cluster) RecoverPending(ctx context.Context, target kdu.Target, op kdu.OperationID) (*kdumgrv1.Instance, error) {
	return action.RecoverPending(ctx, c.releases, target, op)
}

// Template renders a chart and has the cluster validate the objects. It writes nothing.
func (c *Cluster) Template(ctx context.Context, archive *kdu.Blob, req *kdumgrv1.RenderRequest) (*kdumgrv1.RenderResponse, error) {
	return action.Template(ctx, c.releases, archive, req)
}

// History reads the revisions of a release. It returns InstanceNotFound if there are none.
func (c *Cluster) History(ctx context.Context, target kdu.Target) (History, error) {
	return c.releases.History(ctx, target)
}

// Releases returns up to limit releases that the filter selects, and whose target keys sort after the given key.
func (c *Cluster) Releases(ctx context.Context, filter ReleaseFilter, after string, limit int) ([]ReleaseSummary, error) {
	return c.releases.List(ctx, filter, after, limit)
}

// NamespacesWith returns the namespaces that have a Helm release with the name.
func (c *Cluster) NamespacesWith(ctx context.Context, name string) ([]string, error) {
	return c.releases.NamespacesWith(ctx, name)
}

// Status reads a release and its objects.
func (c *Cluster) Status(ctx context.Context, target kdu.Target, req StatusRequest, withObservation bool) (StatusReport, error) {
	return status.Get(ctx, c.releases, target, req, withObservation)
}

// Check observes a release's condition and drift. withPods also reads the pods of the workloads that are ready.
func (c *Cluster) Check(ctx context.Context, target kdu.Target, withPods bool) (Observation, error) {
	return status.Check(ctx, c.releases, target, withPods)
}

// Watch starts to watch a release until ctx ends. The caller must close the watch.
func (c *Cluster) Watch(ctx context.Context, target kdu.Target) *Watch {
	return status.NewWatch(ctx, c.releases, target)
}

// Logs sends the logs of a release's containers.
func (c *Cluster) Logs(ctx context.Context, target kdu.Target, req *kdumgrv1.GetLogsRequest,
	send func(*kdumgrv1.GetLogsResponse) error,
) error {
	return status.Logs(ctx, c.releases, target, req, send)
}
