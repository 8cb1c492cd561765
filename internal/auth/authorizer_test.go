package auth

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// callerWith returns a caller whose grants are written as in a policy file.
func callerWith(t *testing.T, grants string) Caller {
	t.Helper()
	text := fmt.Appendf(nil, "callers: [{name: tenant, token_sha256: %q, grants: [%s]}]", HashToken("token"), grants)
	policy, err := ParsePolicy(text, slog.Default())
	require.NoError(t, err)
	caller, err := policy.Identify(t.Context(), "token", nil)
	require.NoError(t, err)
	return caller
}

func grantOf(role Role, cluster string) string {
	return fmt.Sprintf("{role: %s, clusters: [%q]},", role, cluster)
}

func openStore(t *testing.T) *store.Store {
	t.Helper()
	records, err := store.OpenBolt(filepath.Join(t.TempDir(), "kdumgr.db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, records.Close()) })
	return records
}

// apiMethods returns every RPC of the API by its name, which is unique across the services.
func apiMethods() map[string]protoreflect.MethodDescriptor {
	methods := map[string]protoreflect.MethodDescriptor{}
	protoregistry.GlobalFiles.RangeFilesByPackage("kdumgr.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				methods[string(service.Methods().Get(j).Name())] = service.Methods().Get(j)
			}
		}
		return true
	})
	return methods
}

func fullName(method protoreflect.MethodDescriptor) string {
	return fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name())
}

// methodOf returns the full name of the RPC that takes a request.
func methodOf(req proto.Message) string {
	for _, method := range apiMethods() {
		if method.Input() == req.ProtoReflect().Descriptor() {
			return fullName(method)
		}
	}
	return ""
}

// requireReason checks that a call was refused for a reason or, if the reason is empty, allowed.
func requireReason(t *testing.T, want kdu.Reason, err error) {
	t.Helper()
	if want == "" {
		require.NoError(t, err)
		return
	}
	require.True(t, kdu.Is(err, want), "want %s, got %v", want, err)
}

func TestEveryRPCHasARule(t *testing.T) {
	methods := apiMethods()
	require.Contains(t, methods, "Install")
	for _, method := range methods {
		require.Contains(t, rules, fullName(method))
	}
	requireReason(t, kdu.Forbidden, NewAuthorizer(nil).Authorize(t.Context(), Anonymous, "/kdumgr.v1.KDUService/Future", nil))
}

func TestEachRPCNeedsItsDocumentedRoleOnItsCluster(t *testing.T) {
	records := openStore(t)
	untested := apiMethods()
	for _, name := range []string{
		"GetOperation", "WatchOperation", "CancelOperation", "ListClusters", "UploadChart", "ConnectCluster", "ListCharts", "DownloadChart",
		"CreateSubscription", "ListSubscriptions", "DeleteSubscription",
		"ApplyFleet", "GetFleet", "ListFleets", "WatchFleet", "ListSites", "ApproveWave", "PauseFleet", "ResumeFleet", "HoldSite", "RollbackFleet",
		"ListFleetRevisions", "DeleteFleet", "GetVersion", "GetCaller",
	} {
		delete(untested, name) // These name no cluster, and have their own tests.
	}
	for needed, names := range map[Role][]string{
		Viewer: {
			"GetCluster", "ListReleases", "Status", "WatchStatus", "ListInstances", "History", "GetValues", "GetScale", "GetLogs",
			"ListOperations", "ListRepositories", "InspectChart", "Render", "GetStack", "ListStacks", "GetRelease", "ListEvents", "WatchEvents",
		},
		Operator: {
			"Install", "Upgrade", "Uninstall", "Rollback", "Scale", "Heal", "Test", "Adopt", "UpdateRepository", "ApplyStack", "DeleteStack",
		},
		Admin: {"InitCluster", "LabelCluster", "ResetCluster", "AddRepository", "RemoveRepository"},
	} {
		for _, name := range names {
			method := untested[name]
			delete(untested, name)
			t.Run(name, func(t *testing.T) {
				requestType, err := protoregistry.GlobalTypes.FindMessageByName(method.Input().FullName())
				require.NoError(t, err)
				req := requestType.New()
				req.Set(method.Input().Fields().ByName("cluster_id"), protoreflect.ValueOfString("edge-1"))
				call := func(grants string) error {
					return NewAuthorizer(records).Authorize(t.Context(), callerWith(t, grants), fullName(method), req.Interface())
				}

				for held := Viewer; held < needed; held++ {
					requireReason(t, kdu.Forbidden, call(grantOf(held, "*")))
				}
				for held := needed; held <= Admin; held++ {
					require.NoError(t, call(grantOf(held, "edge-*")))
				}
				requireReason(t, kdu.Forbidden, call(grantOf(Admin, "lab")))
				requireReason(t, kdu.Forbidden, call(grantOf(OwnCredentials, "*")))
				require.Equal(t, needed > Viewer, IsAudited(fullName(method), req.Interface()))
			})
		}
	}
	require.Empty(t, untested)
}

func TestOwnCredentialsAllowOnlyTheCallsThatNeedNothingOfOthers(t *testing.T) {
	records := openStore(t)
	allowedWithoutCluster := func(role Role) (names []string) {
		for name, method := range apiMethods() {
			requestType, err := protoregistry.GlobalTypes.FindMessageByName(method.Input().FullName())
			require.NoError(t, err)
			if NewAuthorizer(records).Authorize(t.Context(), callerWith(t, grantOf(role, "edge-*")), fullName(method), requestType.New().Interface()) == nil {
				names = append(names, name)
			}
		}
		return names
	}
	require.ElementsMatch(t, []string{"ConnectCluster", "UploadChart", "Render", "ListCharts", "DownloadChart", "GetVersion", "GetCaller"},
		allowedWithoutCluster(OwnCredentials))
	require.Subset(t, allowedWithoutCluster(Viewer), []string{"ListCharts", "DownloadChart"})
	require.NotContains(t, allowedWithoutCluster(Operator), "ConnectCluster")
	require.Contains(t, allowedWithoutCluster(Admin), "ConnectCluster")
}

func TestRequestDecidesWhichRoleIsNeededWhere(t *testing.T) {
	records := openStore(t)
	stack := &kdumgrv1.Stack{ClusterId: "hub", Name: "upf", Apps: []*kdumgrv1.StackApp{{ClusterId: "edge"}}}
	require.NoError(t, records.PutStack(t.Context(), &recordv1.Stack{Stack: stack}))
	const install, reset, apply = "install", "reset", "apply"
	for _, record := range []*recordv1.Operation{
		{Operation: &kdumgrv1.Operation{Id: install, ClusterId: "edge", Namespace: "ns", Name: "upf"}},
		{Operation: &kdumgrv1.Operation{Id: reset, ClusterId: "edge"}},
		{Operation: &kdumgrv1.Operation{Id: apply, ClusterId: "hub", Name: "upf"}, Result: &recordv1.Operation_Stack{Stack: stack}},
	} {
		require.NoError(t, records.LeaseHolder("test", time.Minute).Accept(t.Context(), record, ""))
	}
	viewer := func(cluster string) string { return grantOf(Viewer, cluster) }
	planner := func(cluster string) string { return grantOf(Planner, cluster) }
	operator := func(cluster string) string { return grantOf(Operator, cluster) }
	admin := func(cluster string) string { return grantOf(Admin, cluster) }
	get := func(name string) proto.Message { return &kdumgrv1.GetOperationRequest{OperationId: name} }
	cancel := func(name string) proto.Message {
		return &kdumgrv1.CancelOperationRequest{OperationId: name}
	}
	newStack := &kdumgrv1.ApplyStackRequest{ClusterId: "hub", Name: "new", Apps: []*kdumgrv1.App{{}, {ClusterId: "lab"}}}

	// Each request is allowed with the grants of `enough`, and refused with those of `tooFew`.
	for name, test := range map[string]struct {
		req            proto.Message
		enough, tooFew string
		reason         kdu.Reason
	}{
		"reveal_secrets":      {&kdumgrv1.GetValuesRequest{ClusterId: "edge", RevealSecrets: true}, admin("edge"), operator("*"), kdu.Forbidden},
		"render with lookup":  {&kdumgrv1.RenderRequest{ClusterId: "edge", Validate: true}, planner("edge"), viewer("*"), kdu.Forbidden},
		"OSM's form of an id": {&kdumgrv1.InstallRequest{ClusterId: "lab:edge"}, operator("edge"), operator("lab*"), kdu.Forbidden},
		"list of all":         {&kdumgrv1.ListClustersRequest{}, viewer("edge"), "", kdu.Forbidden},
		"upload":              {&kdumgrv1.UploadChartRequest{}, operator("edge"), viewer("*"), kdu.Forbidden},
		"subscribe":           {&kdumgrv1.CreateSubscriptionRequest{}, operator("edge"), viewer("*"), kdu.Forbidden},
		"unsubscribe":         {&kdumgrv1.DeleteSubscriptionRequest{}, operator("edge"), viewer("*"), kdu.Forbidden},
		"subscriptions":       {&kdumgrv1.ListSubscriptionsRequest{}, viewer("edge"), "", kdu.Forbidden},
		"apply a fleet":       {&kdumgrv1.ApplyFleetRequest{}, operator("edge"), viewer("*"), kdu.Forbidden},
		"hold a site":         {&kdumgrv1.HoldSiteRequest{ClusterId: "edge"}, operator("edge"), operator("lab"), kdu.Forbidden},
		"read a fleet":        {&kdumgrv1.GetFleetRequest{}, viewer("edge"), "", kdu.Forbidden},
		"generated id":        {&kdumgrv1.InitClusterRequest{}, admin("*"), admin("**"), kdu.Forbidden},
		"add global":          {&kdumgrv1.AddRepositoryRequest{}, admin("*"), admin("edge"), kdu.Forbidden},
		"update global":       {&kdumgrv1.UpdateRepositoryRequest{}, admin("*"), operator("*"), kdu.Forbidden},

		"stack's requested apps": {newStack, operator("hub") + operator("lab"), operator("hub") + viewer("lab"), kdu.Forbidden},
		"stack's recorded apps": {
			&kdumgrv1.ApplyStackRequest{ClusterId: "hub", Name: "upf"}, operator("hub") + operator("edge"), admin("hub"), kdu.Forbidden,
		},
		"get stack": {&kdumgrv1.GetStackRequest{ClusterId: "hub", Name: "upf"}, viewer("hub") + viewer("edge"), admin("hub"), kdu.Forbidden},
		"delete stack": {
			&kdumgrv1.DeleteStackRequest{ClusterId: "hub", Name: "upf"}, operator("*"), admin("hub") + viewer("edge"), kdu.Forbidden,
		},
		"plan of a stack": {
			&kdumgrv1.DeleteStackRequest{ClusterId: "hub", Name: "upf", ValidateOnly: true}, planner("*"), admin("hub") + viewer("edge"), kdu.Forbidden,
		},
		"plan of a reset": {
			&kdumgrv1.ResetClusterRequest{ClusterId: "hub", ValidateOnly: true}, admin("*"), operator("*"), kdu.Forbidden,
		},
		"reset of a stack's home": {
			&kdumgrv1.ResetClusterRequest{ClusterId: "hub"}, admin("hub") + operator("edge"), admin("hub") + viewer("edge"), kdu.Forbidden,
		},

		"another tenant's operation": {get(install), viewer("edge"), admin("lab"), kdu.OperationNotFound},
		"stack's operation":          {get(apply), viewer("hub") + viewer("edge"), admin("hub"), kdu.OperationNotFound},
		"watch":                      {&kdumgrv1.WatchOperationRequest{OperationId: reset}, viewer("edge"), admin("lab"), kdu.OperationNotFound},
		"cancel an install":          {cancel(install), operator("edge"), viewer("edge"), kdu.Forbidden},
		"cancel a reset":             {cancel(reset), admin("edge"), operator("edge"), kdu.Forbidden},
		"cancel a stack's operation": {cancel(apply), operator("*"), operator("hub") + viewer("edge"), kdu.Forbidden},
	} {
		t.Run(name, func(t *testing.T) {
			authorizer := NewAuthorizer(records)
			require.NoError(t, authorizer.Authorize(t.Context(), callerWith(t, test.enough), methodOf(test.req), test.req))
			requireReason(t, test.reason, authorizer.Authorize(t.Context(), callerWith(t, test.tooFew), methodOf(test.req), test.req))
		})
	}

	t.Run("a hidden operation looks like an absent one", func(t *testing.T) {
		tenant := callerWith(t, admin("lab"))
		hidden := NewAuthorizer(records).Authorize(t.Context(), tenant, methodOf(get(install)), get(install))
		absent := NewAuthorizer(openStore(t)).Authorize(t.Context(), tenant, methodOf(get(install)), get(install))
		require.Equal(t, absent, hidden)
	})
	t.Run("an invalid cluster id is reported ahead of a missing role", func(t *testing.T) {
		req := &kdumgrv1.InstallRequest{ClusterId: "a b"}
		requireReason(t, kdu.InvalidArgument, NewAuthorizer(records).Authorize(t.Context(), callerWith(t, viewer("lab")), methodOf(req), req))
	})
}

func TestReadIsAuditedOnlyIfItRevealsSecrets(t *testing.T) {
	const method = kdumgrv1.KDUService_GetValues_FullMethodName
	require.False(t, IsAudited(method, nil))
	require.False(t, IsAudited(method, &kdumgrv1.GetValuesRequest{}))
	require.True(t, IsAudited(method, &kdumgrv1.GetValuesRequest{RevealSecrets: true}))
}
