package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// TryInstall calls Install with the archive. If KDUMGR_TEST_SERVER_SIDE is set, the default apply method is server-side.
func (f *Fixture) TryInstall(archive []byte, opts ...Option) (*kdumgrv1.InstallResponse, error) {
	defaults := []Option{Chart(archive)}
	if os.Getenv("KDUMGR_TEST_SERVER_SIDE") != "" {
		defaults = append(defaults, ServerSide, ForceConflicts)
	}
	r := f.Request(append(defaults, opts...))
	return f.Server.Install(f.Ctx, &kdumgrv1.InstallRequest{
		ClusterId: r.ClusterId, Namespace: r.Namespace, Name: r.Name, Chart: r.Chart, Values: r.Values, Options: r.Options,
		Labels: r.Labels, NamespaceLabels: r.NamespaceLabels, RequestId: r.RequestId, Async: r.Async,
		PostRender: r.PostRender, RegistryCredentials: r.RegistryCredentials, ValidateOnly: r.ValidateOnly,
	})
}

// Install is TryInstall for a call that must succeed.
func (f *Fixture) Install(archive []byte, opts ...Option) *kdumgrv1.InstallResponse {
	f.Helper()
	resp, err := f.TryInstall(archive, opts...)
	require.NoError(f, err)
	return resp
}

// TryUpgrade calls Upgrade.
func (f *Fixture) TryUpgrade(opts ...Option) (*kdumgrv1.UpgradeResponse, error) {
	return f.Server.Upgrade(f.Ctx, f.Request(opts))
}

// Upgrade is TryUpgrade for a call that must succeed.
func (f *Fixture) Upgrade(opts ...Option) *kdumgrv1.UpgradeResponse {
	f.Helper()
	resp, err := f.TryUpgrade(opts...)
	require.NoError(f, err)
	return resp
}

// TryUninstall calls Uninstall.
func (f *Fixture) TryUninstall(opts ...Option) (*kdumgrv1.UninstallResponse, error) {
	r := f.Request(opts)
	return f.Server.Uninstall(f.Ctx, &kdumgrv1.UninstallRequest{
		ClusterId: r.ClusterId, Namespace: r.Namespace, Name: r.Name, Options: r.Options,
		RequestId: r.RequestId, Async: r.Async, ExpectedRevision: r.ExpectedRevision,
	})
}

// Uninstall is TryUninstall for a call that must succeed.
func (f *Fixture) Uninstall(opts ...Option) *kdumgrv1.UninstallResponse {
	f.Helper()
	resp, err := f.TryUninstall(opts...)
	require.NoError(f, err)
	return resp
}

// TryRollback calls Rollback. Revision 0 lets the server choose.
func (f *Fixture) TryRollback(revision int32, opts ...Option) (*kdumgrv1.RollbackResponse, error) {
	r := f.Request(opts)
	return f.Server.Rollback(f.Ctx, &kdumgrv1.RollbackRequest{
		ClusterId: r.ClusterId, Namespace: r.Namespace, Name: r.Name, Options: r.Options, Revision: revision,
		ExpectedRevision: r.ExpectedRevision, RequestId: r.RequestId,
	})
}

// Rollback is TryRollback for a call that must succeed. It returns the new revision's description.
func (f *Fixture) Rollback(revision int32, opts ...Option) string {
	f.Helper()
	resp, err := f.TryRollback(revision, opts...)
	require.NoError(f, err)
	return resp.GetInstance().GetDescription()
}

// TryScale calls Scale.
func (f *Fixture) TryScale(resource string, replicas int32, opts ...Option) (*kdumgrv1.ScaleResponse, error) {
	r := f.Request(opts)
	return f.Server.Scale(f.Ctx, &kdumgrv1.ScaleRequest{
		ClusterId: r.ClusterId, Namespace: r.Namespace, Name: r.Name, Options: r.Options, Async: r.Async,
		RequestId: r.RequestId, Resource: resource, Replicas: &replicas,
	})
}

// Scale is TryScale for a call that must succeed. It also checks that GetScale returns the new count.
func (f *Fixture) Scale(resource string, replicas int32) *kdumgrv1.ScaleResponse {
	f.Helper()
	resp, err := f.TryScale(resource, replicas)
	require.NoError(f, err)
	got, err := f.Server.GetScale(f.Ctx,
		&kdumgrv1.GetScaleRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release, Resource: resource})
	require.NoError(f, err)
	require.Equal(f, replicas, got.GetReplicas())
	return resp
}

// TryHeal calls Heal.
func (f *Fixture) TryHeal(restart []string, opts ...Option) (*kdumgrv1.HealResponse, error) {
	r := f.Request(opts)
	return f.Server.Heal(f.Ctx, &kdumgrv1.HealRequest{ClusterId: r.ClusterId, Namespace: r.Namespace, Name: r.Name, Options: r.Options,
		Async: r.Async, RequestId: r.RequestId, Restart: restart})
}

// Heal is TryHeal for a call that must succeed.
func (f *Fixture) Heal(restart ...string) *kdumgrv1.HealResponse {
	f.Helper()
	resp, err := f.TryHeal(restart)
	require.NoError(f, err)
	return resp
}

// TryAdopt calls Adopt.
func (f *Fixture) TryAdopt(opts ...Option) (*kdumgrv1.AdoptResponse, error) {
	r := f.Request(opts)
	return f.Server.Adopt(f.Ctx,
		&kdumgrv1.AdoptRequest{ClusterId: r.ClusterId, Namespace: r.Namespace, Name: r.Name, Chart: r.Chart, PostRender: r.PostRender})
}

// TryTest calls Test, for the named tests of the chart or else for all of them.
func (f *Fixture) TryTest(names ...string) (*kdumgrv1.TestResponse, error) {
	return f.Server.Test(f.Ctx, &kdumgrv1.TestRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release, Tests: names})
}

// TryStatus calls Status.
func (f *Fixture) TryStatus() (*kdumgrv1.StatusResponse, error) {
	return f.Server.Status(f.Ctx, &kdumgrv1.StatusRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release})
}

// Status is TryStatus for a call that must succeed.
func (f *Fixture) Status() *kdumgrv1.StatusResponse {
	f.Helper()
	resp, err := f.TryStatus()
	require.NoError(f, err)
	return resp
}

// Drift returns a line for each missing object and each changed field.
func (f *Fixture) Drift() (lines []string) {
	f.Helper()
	status, err := f.Server.Status(f.Ctx,
		&kdumgrv1.StatusRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release, CheckDrift: true})
	require.NoError(f, err)
	for _, drift := range status.GetDrift() {
		object := drift.GetKind() + "/" + drift.GetName()
		if drift.GetMissing() {
			lines = append(lines, object+" is missing")
		}
		for _, field := range drift.GetFields() {
			lines = append(lines, strings.TrimSpace(fmt.Sprint(object, " ", field.GetPath(), " ", field.GetWanted(), " ", field.GetLive())))
		}
	}
	return lines
}

// Watch opens WatchStatus. The function that it returns reads until a response is wanted, or with nil to the stream's end.
func (f *Fixture) Watch() func(wanted func(*kdumgrv1.WatchStatusResponse) bool) *kdumgrv1.WatchStatusResponse {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.Ctx, 3*WaitTimeout)
	f.Cleanup(cancel)
	stream, err := f.Server.WatchStatus(ctx,
		&kdumgrv1.WatchStatusRequest{ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release, CheckDrift: true})
	require.NoError(f, err)
	last, err := stream.Recv()
	require.NoError(f, err)
	return func(wanted func(*kdumgrv1.WatchStatusResponse) bool) *kdumgrv1.WatchStatusResponse {
		f.Helper()
		for wanted == nil || !wanted(last) {
			next, err := stream.Recv()
			if wanted == nil && errors.Is(err, io.EOF) {
				break
			}
			require.NoError(f, err, last)
			require.False(f, proto.Equal(last, next))
			last = next
		}
		return last
	}
}

// GetValues calls GetValues, and returns the values without white space.
func (f *Fixture) GetValues(req *kdumgrv1.GetValuesRequest) string {
	f.Helper()
	req.ClusterId, req.Namespace, req.Name = f.ClusterID, f.Namespace, f.Release
	resp, err := f.Server.GetValues(f.Ctx, req)
	require.NoError(f, err)
	return strings.Join(strings.Fields(resp.GetValues()), "")
}

// Instances returns the instances that the server has recorded in the namespace.
func (f *Fixture) Instances() []*kdumgrv1.Instance {
	f.Helper()
	resp, err := f.Server.ListInstances(f.Ctx, &kdumgrv1.ListInstancesRequest{ClusterId: f.ClusterID, Namespace: f.Namespace})
	require.NoError(f, err)
	return resp.GetInstances()
}

// SummarizeChanges returns a line such as "CREATE Secret/db" for each change of a plan.
func SummarizeChanges(changes []*kdumgrv1.Change) (lines []string) {
	for _, change := range changes {
		lines = append(lines, strings.TrimPrefix(change.GetAction().String(), "CHANGE_ACTION_")+" "+change.GetKind()+"/"+change.GetName())
	}
	return lines
}

// InitCluster calls InitCluster, which must succeed.
func (f *Fixture) InitCluster(req *kdumgrv1.InitClusterRequest) *kdumgrv1.Cluster {
	f.Helper()
	resp, err := f.Server.InitCluster(f.Ctx, req)
	require.NoError(f, err)
	require.Equal(f, kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED, f.Operation(resp.GetOperation().GetId()).GetState())
	return resp.GetCluster()
}

// TryReset calls ResetCluster for the fixture's cluster.
func (f *Fixture) TryReset(req *kdumgrv1.ResetClusterRequest) (*kdumgrv1.ResetClusterResponse, error) {
	req.ClusterId = f.ClusterID
	return f.Server.ResetCluster(f.Ctx, req)
}
