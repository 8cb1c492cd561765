package action

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	deployed     = helmrelease.StatusDeployed
	failed       = helmrelease.StatusFailed
	superseded   = helmrelease.StatusSuperseded
	uninstalled  = helmrelease.StatusUninstalled
	uninstalling = helmrelease.StatusUninstalling
	pending      = helmrelease.StatusPendingUpgrade
)

func TestUpgradeStartsFromTheDeployedRevisionOrSaysWhyNot(t *testing.T) {
	for name, c := range map[string]struct {
		history []helmrelease.Status
		force   bool
		base    int32
		reason  kdu.Reason
	}{
		"deployed":               {history: []helmrelease.Status{superseded, deployed}, base: 2},
		"after a failed upgrade": {history: []helmrelease.Status{deployed, failed}, base: 1},
		"never deployed":         {history: []helmrelease.Status{failed, failed}, base: 2},
		"absent":                 {reason: kdu.InstanceNotFound},
		"only history":           {history: []helmrelease.Status{uninstalled}, reason: kdu.ReleaseUninstalled},
		"partly uninstalled":     {history: []helmrelease.Status{uninstalling}, reason: kdu.ReleaseUninstalled},
		"locked by helm":         {history: []helmrelease.Status{deployed, pending}, reason: kdu.ReleasePending},
		"unlocked by force":      {history: []helmrelease.Status{deployed, pending}, force: true, base: 1},
	} {
		t.Run(name, func(t *testing.T) {
			r, _ := releaseWith(&kdumgrv1.Options{ForceUnlock: c.force}, c.history...)
			base, err := r.Planner().Base()
			if c.reason != "" {
				require.True(t, kdu.Is(err, c.reason), err)
				return
			}
			require.NoError(t, err)
			require.Equal(t, c.base, base.Number)
		})
	}
}

func TestInstallTakesOnlyANameThatIsFree(t *testing.T) {
	for _, c := range []struct {
		newest  helmrelease.Status
		planned int32
		free    bool
	}{
		{uninstalled, 0, true}, {helmrelease.StatusPendingInstall, 0, true}, {failed, 2, true},
		{failed, 0, false}, {failed, 3, false}, {deployed, 2, false}, {uninstalling, 0, false},
	} {
		r, _ := releaseWith(nil, c.newest)
		require.Equal(t, c.free, mayInstallOver(r.state.Storage.Newest(), kdumgrv1.NameReuse_NAME_REUSE_UNSPECIFIED, c.planned), "%+v", c)
		require.Equal(t, c.free || c.newest == failed, mayInstallOver(r.state.Storage.Newest(), kdumgrv1.NameReuse_NAME_REUSE_FAILED, c.planned))
		require.False(t, mayInstallOver(r.state.Storage.Newest(), kdumgrv1.NameReuse_NAME_REUSE_NEVER, c.planned))
	}
}

func TestResumeRefusesARevisionThatAnotherToolWrote(t *testing.T) {
	r, _ := releaseWith(nil, deployed, pending)
	require.Zero(t, r.OwnRevision(2))
	_, err := r.Planner().Resume(t.Context(), Spec{Earlier: Result{Revision: release.RevisionID{Number: 2}}})
	require.True(t, kdu.Is(err, kdu.ReleaseChanged), err)
}

func TestRollbackTarget(t *testing.T) {
	r, op := releaseWith(nil, superseded, failed, deployed)
	target, err := r.Planner().RollbackTarget(2)
	require.NoError(t, err)
	require.Equal(t, release.RevisionID{Number: 2, UID: "uid-2"}, target)
	require.Equal(t, []string{"revision 2 had failed"}, op.Warnings())
	_, err = r.Planner().RollbackTarget(7)
	require.True(t, kdu.Is(err, kdu.RevisionNotFound), err)

	r, _ = releaseWith(nil, uninstalled)
	target, err = r.Planner().RollbackTarget(0)
	require.NoError(t, err, "a release with only its history left can be rolled back")
	require.EqualValues(t, 1, target.Number)
}

func TestUndoDoesNotTakeTheRequestsDescription(t *testing.T) {
	described := kdu.Options{Options: &kdumgrv1.Options{Description: "ticket 7"}}
	require.Equal(t, "ticket 7", rollbackDescription(2, Spec{}, described))
	require.Equal(t, "Rollback to 2", rollbackDescription(2, Spec{IsUndo: true}, described))
	require.Equal(t, "Heal of 2", rollbackDescription(2, Spec{Heal: true}, kdu.Options{}))
}

func TestUndoIsNeverValidatedStrictly(t *testing.T) {
	r, _ := releaseWith(&kdumgrv1.Options{Strict: true})
	require.Equal(t, kube.ValidationWarn, r.newDeployPlan(rollback, Spec{IsUndo: true}).applier.Validation)
	require.Equal(t, kube.ValidationStrict, r.newDeployPlan(rollback, Spec{}).applier.Validation)
}

func TestScaleToZeroRefusesATemplateWithADefault(t *testing.T) {
	amf := manifest.Count{Object: "Deployment amf", Path: manifest.ReplicasPath}
	smf := manifest.Count{Object: "Deployment smf", Path: manifest.ReplicasPath}
	key, other := values.Path{"replicas"}, manifest.Counts{amf: 3, smf: 1}
	require.NoError(t, checkScaledToZero(key, manifest.Counts{amf: 0, smf: 1}, other))
	err := checkScaledToZero(key, manifest.Counts{amf: 1, smf: 1}, other)
	require.True(t, kdu.Is(err, kdu.NotScalable), err)
}

func TestAdoptRefusesOtherKindsAndSelectorsAndListsOtherDifferences(t *testing.T) {
	const template = "{apiVersion: apps/v1, kind: %s, metadata: {name: amf}, spec: {replicas: %d, selector: {matchLabels: {app: %s}}}}"
	compare := func(kind string, replicas int, app string) ([]string, error) {
		return compareManifests(parseDocuments(t, fmt.Sprintf(template, "Deployment", 1, "amf")),
			parseDocuments(t, fmt.Sprintf(template, kind, replicas, app)))
	}
	differing, err := compare("Deployment", 1, "amf")
	require.NoError(t, err)
	require.Empty(t, differing)
	differing, err = compare("Deployment", 2, "amf")
	require.NoError(t, err)
	require.Equal(t, []string{"Deployment amf"}, differing)
	_, err = compare("StatefulSet", 1, "amf")
	require.Equal(t, "chart", kdu.AsError(err).Field)
	_, err = compare("Deployment", 1, "other")
	require.Equal(t, "post_render", kdu.AsError(err).Field)
}

func TestSelectedTestsKeepTheHooksThatTheyMayNeed(t *testing.T) {
	account := &helmrelease.Hook{Kind: "ServiceAccount", Name: "tester"}
	ping, dns := &helmrelease.Hook{Kind: "Pod", Name: "ping"}, &helmrelease.Hook{Kind: "Job", Name: "dns"}
	all := []*helmrelease.Hook{account, ping, dns}
	selected, err := selectTests(all, []string{"dns"})
	require.NoError(t, err)
	require.Equal(t, []*helmrelease.Hook{account, dns}, selected)
	_, err = selectTests(all, []string{"dns", "tester"})
	require.Equal(t, "tests[1]", kdu.AsError(err).Field)
}
