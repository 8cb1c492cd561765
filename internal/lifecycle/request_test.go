package lifecycle

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The service has no store and no connector, so a request that got past its checks would panic.
func TestInvalidRequestIsRefusedBeforeAnythingIsRead(t *testing.T) {
	s, ctx, target := &Service{}, t.Context(), kdu.Target{Cluster: "edge1", Name: "core"}
	long := strings.Repeat("x", 513)
	errOf := func(_ resolved, err error) error { return err }
	_, negativeRevision := s.Upgrade(ctx, &kdumgrv1.UpgradeRequest{ClusterId: "edge1", Name: "core", ExpectedRevision: -1})
	_, noCluster := s.Install(ctx, &kdumgrv1.InstallRequest{ValidateOnly: true})
	for field, err := range map[string]error{
		"expected_revision": negativeRevision,
		"cluster_id":        noCluster,
		"revision":          errOf(s.resolveRollback(ctx, &kdumgrv1.RollbackRequest{Revision: -1}, target)),
		"replicas":          errOf(s.resolveScale(ctx, &kdumgrv1.ScaleRequest{}, target)),
		"resource":          errOf(s.resolveScale(ctx, &kdumgrv1.ScaleRequest{Replicas: new(int32(0)), Resource: long}, target)),
		"restart":           errOf(s.resolveHeal(ctx, &kdumgrv1.HealRequest{Restart: make([]string, 1001)}, target)),
		"tests":             errOf(s.resolveTest(ctx, &kdumgrv1.TestRequest{Tests: []string{long}}, target)),
		"delete_namespace":  errOf(s.resolveUninstall(ctx, &kdumgrv1.UninstallRequest{KeepHistory: true, DeleteNamespace: true}, target)),
		"name":              errOf(s.resolveInstance(ctx, &kdumgrv1.HealRequest{}, kdu.Target{Cluster: "edge1"})),
	} {
		require.True(t, kdu.Is(err, kdu.InvalidArgument), "%s: %v", field, err)
		require.Equal(t, field, kdu.AsError(err).Field)
	}
}

// A field that both requests have, and that describes content, must reach the install.
func TestUpgradeThatInstallsKeepsAllItsContent(t *testing.T) {
	install := asInstall(&kdumgrv1.UpgradeRequest{
		Values: []*kdumgrv1.ValuesLayer{{}}, Labels: map[string]string{"a": "b"}, NamespaceLabels: map[string]string{"c": "d"},
		PostRender: &kdumgrv1.PostRender{}, RegistryCredentials: []*kdumgrv1.RegistryCredential{{}},
		Rendered: &kdumgrv1.Rendered{}, RenderOnly: true,
	}).ProtoReflect()
	heldByTheChange := []string{
		"cluster_id", "namespace", "name", "chart", "options", "request_id", "async", "validate_only", "reveal_secrets",
		"credentials_id", "include_all_values", "include_release",
		// An upgrade has no such field.
		"name_reuse",
	}
	fields := install.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		require.Equal(t, !slices.Contains(heldByTheChange, string(field.Name())), install.Has(field), field.Name())
	}
}

func TestOnlyInstallsAndUpgradesThatMayInstallCountAsInstalling(t *testing.T) {
	record := func(kind kdumgrv1.OperationKind, req proto.Message) *recordv1.Operation {
		request, err := anypb.New(req)
		require.NoError(t, err)
		return &recordv1.Operation{Operation: &kdumgrv1.Operation{Kind: kind}, Request: request}
	}
	require.True(t, mayInstall(record(kdumgrv1.OperationKind_OPERATION_KIND_INSTALL, &kdumgrv1.InstallRequest{})))
	require.True(t, mayInstall(record(kdumgrv1.OperationKind_OPERATION_KIND_UPGRADE, &kdumgrv1.UpgradeRequest{InstallIfAbsent: true})))
	require.False(t, mayInstall(record(kdumgrv1.OperationKind_OPERATION_KIND_UPGRADE, &kdumgrv1.UpgradeRequest{})))
	require.False(t, mayInstall(record(kdumgrv1.OperationKind_OPERATION_KIND_HEAL, &kdumgrv1.HealRequest{})))
	require.False(t, mayInstall(nil))
}

func TestFailedTestsAreCountedAndQuoteTheEndOfTheirLogs(t *testing.T) {
	passed := &kdumgrv1.TestResult{Passed: true, Log: "fine"}
	require.NoError(t, testFailure([]*kdumgrv1.TestResult{passed}))

	err := testFailure([]*kdumgrv1.TestResult{
		passed,
		{Message: "ping failed", Log: "first line" + strings.Repeat(".", maxQuotedLogBytes) + "no route\n"},
		{Message: "dns failed"},
	})
	require.True(t, kdu.Is(err, kdu.TestFailed), err)
	require.Regexp(t, `^2 of 3 tests failed: ping failed; its log ends: "\.+no route"; dns failed\.`, err.Error())
}
