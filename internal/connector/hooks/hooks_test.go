package hooks

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func hook(name string, weight int, events ...helmrelease.HookEvent) *helmrelease.Hook {
	return &helmrelease.Hook{Name: name, Kind: "Job", Weight: weight, Events: events}
}

func TestHooksRunByWeightAndThenByName(t *testing.T) {
	const pre, post = helmrelease.HookPreInstall, helmrelease.HookPostInstall
	b, a, first, other := hook("b", 0, pre), hook("a", 0, post, pre), hook("z", -5, pre), hook("other", -9, post)
	require.Equal(t, []*helmrelease.Hook{first, a, b}, ForEvent([]*helmrelease.Hook{b, a, first, other}, pre))
}

func TestOnlyEndedRunsOfTheEventsAreStored(t *testing.T) {
	const pre, post = helmrelease.HookPreUpgrade, helmrelease.HookPostUpgrade
	failed, succeeded, running, other := hook("b", 0, pre), hook("a", 0, pre), hook("c", 0, pre), hook("d", 0, post)
	end := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	SetLastRuns([]*helmrelease.Hook{failed, succeeded, running, other}, []Run{
		{Event: "pre-upgrade", Index: 0, EndTime: end},
		{Event: "pre-upgrade", Index: 1, EndTime: end, Failure: &kdumgrv1.OperationError{}},
		{Event: "pre-upgrade", Index: 2},
		{Event: "post-upgrade", Index: 0, EndTime: end},
	}, pre)

	require.Equal(t, helmrelease.HookPhaseSucceeded, succeeded.LastRun.Phase)
	require.Equal(t, end, succeeded.LastRun.CompletedAt.Time)
	require.Equal(t, []helmrelease.HookDeletePolicy{helmrelease.HookBeforeHookCreation}, succeeded.DeletePolicies)
	require.Equal(t, helmrelease.HookPhaseFailed, failed.LastRun.Phase)
	require.Zero(t, running.LastRun)
	require.Zero(t, other.LastRun)
}

func TestHookThatTimedOutIsNotFinished(t *testing.T) {
	endedWith := func(reason kdu.Reason) Run { return Run{EndTime: time.Now(), Failure: kdu.Errorf(reason, "x").Proto()} }
	require.True(t, Run{EndTime: time.Now()}.finished())
	require.True(t, endedWith(kdu.HookFailed).finished())
	require.False(t, endedWith(kdu.Timeout).finished())
	require.False(t, Run{}.finished())
}

func TestCRDHookIsNeverDeleted(t *testing.T) {
	require.True(t, deletedBy(&helmrelease.Hook{Kind: "Job"}, helmrelease.HookBeforeHookCreation))
	require.False(t, deletedBy(&helmrelease.Hook{Kind: "Job"}, helmrelease.HookSucceeded))
	require.False(t, deletedBy(&helmrelease.Hook{Kind: "CustomResourceDefinition"}, helmrelease.HookBeforeHookCreation))
}

// A server must find the hook that an earlier version of kdumgr created for the same operation.
func TestGeneratedNameIsStableAndFitsALabel(t *testing.T) {
	require.Equal(t, "migrate-f57b11", generatedName("migrate-", "op-1", helmrelease.HookPreInstall, 2, 0))
	require.Len(t, generatedName(strings.Repeat("x", 100), "op-1", helmrelease.HookPreInstall, 2, 0), 63)
}
