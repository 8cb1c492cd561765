package storage

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/kubetest"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// releaseSecrets builds revisions 1, 2, ... from text such as "superseded, failed|Upgrade failed|kdumgr/unapplied=true".
// Each revision has a status, then optionally a description and an annotation. The status "-" leaves a revision out.
func releaseSecrets(t *testing.T, text string) []*kube.Object {
	t.Helper()
	var secrets []*kube.Object
	for i, revision := range strings.Split(text, ", ") {
		parts := strings.Split(revision+"||", "|")
		if parts[0] == "-" {
			continue
		}
		status := release.Status(parts[0])
		secret := helmSecret(t, i+1, status, release.Release{Info: &release.Info{Status: status, Description: parts[1]}})
		if name, value, ok := strings.Cut(parts[2], "="); ok {
			secret.SetAnnotations(map[string]string{name: value})
		}
		secrets = append(secrets, secret)
	}
	return secrets
}

func historyOf(t *testing.T, text string) *History {
	t.Helper()
	return FromList(nil, "edge", "core", kube.List{Objects: releaseSecrets(t, text)})
}

func serverWith(t *testing.T, text string) *kubetest.Server {
	t.Helper()
	server := kubetest.NewServer(t)
	for _, secret := range releaseSecrets(t, text) {
		server.Set(secret)
	}
	return server
}

func numbers(revisions []*Revision) []int {
	var all []int
	for _, revision := range revisions {
		all = append(all, revision.Number)
	}
	return all
}

func TestRevisionsAreOrderedByNumber(t *testing.T) {
	history := readHistory(t, serverWith(t, "-, superseded, -, -, -, -, -, -, deployed, failed"))
	require.Equal(t, []int{2, 9, 10}, numbers(history.Revisions))
	require.Equal(t, 9, history.Deployed().Number)
	require.Equal(t, 11, history.NextNumber())
}

func TestRevisionsWhoseObjectsMayBeInTheCluster(t *testing.T) {
	for history, want := range map[string][]int{
		"-":                    nil,
		"superseded, deployed": {2},
		"deployed, deployed":   {2},
		"superseded, deployed, failed, pending-upgrade": {2, 3, 4},
		"deployed, superseded, failed":                  {1, 2, 3},
		"superseded, superseded, failed":                {2, 3},
		"failed, failed":                                {1, 2},
		"superseded, uninstalling":                      {1, 2},
		"superseded, uninstalled":                       nil,
		"superseded, uninstalled, failed":               {3},
	} {
		require.Equal(t, want, numbers(historyOf(t, history).SinceLastDeployed()), history)
	}
}

func TestOriginIsTheFirstRevisionWithTheSameContent(t *testing.T) {
	for text, want := range map[string]int{
		"superseded, deployed|Upgrade complete":                          2,
		"superseded, superseded, deployed|Rollback to 1":                 1,
		"superseded, superseded|Heal of 1, deployed|Rollback to 2":       1,
		"superseded, superseded, deployed|custom text|kdumgr/origin=2":   2,
		"superseded, superseded, deployed|Rollback to 2|kdumgr/origin=1": 1,
		"-, superseded, deployed|Rollback to 1":                          1,
		"superseded, deployed|Rollback to 2":                             2,
		"superseded, deployed|Rollback to 7":                             2,
		"superseded, deployed|Rollback to 1 was considered":              2,
	} {
		history := historyOf(t, text)
		require.Equal(t, want, history.Origin(history.Newest()), text)
	}
}

// The first cases are the table under "Rollback" in the manual.
func TestDefaultRollbackTarget(t *testing.T) {
	for text, want := range map[string]int{
		"superseded, deployed": 1,
		"superseded, superseded, failed, deployed|Rollback to 2":     1,
		"superseded, deployed, failed||kdumgr/unapplied=true":        1,
		"superseded, deployed, failed":                               2,
		"superseded, superseded, superseded, deployed|Rollback to 2": 1,
		"superseded, superseded, superseded, deployed|Heal of 2":     1,
		"superseded, uninstalled":                                    2,

		"superseded, failed, deployed":  1,
		"deployed":                      0,
		"failed, failed":                0,
		"failed||kdumgr/unapplied=true": 0,
		`superseded|Release "core" failed: timeout, deployed`: 0,
	} {
		got := 0
		if revision := historyOf(t, text).LastGood(); revision != nil {
			got = revision.Number
		}
		require.Equal(t, want, got, text)
	}
}

func TestTrimDeletesTheOldestRevisionsThatAreNotNeeded(t *testing.T) {
	for _, c := range []struct {
		name          string
		limit, needed int
		want          []int
	}{
		{name: "no limit", limit: 0, want: []int{1, 2, 3, 4, 5}},
		{name: "at the limit", limit: 5, want: []int{1, 2, 3, 4, 5}},
		{name: "over the limit", limit: 4, want: []int{2, 3, 4, 5}},
		{name: "a needed revision stays", limit: 3, needed: 1, want: []int{1, 3, 5}},
		{name: "the deployed and the newest revision stay", limit: 1, want: []int{3, 5}},
	} {
		t.Run(c.name, func(t *testing.T) {
			server := serverWith(t, "superseded, superseded, deployed, failed, failed")
			history := readHistory(t, server)
			require.NoError(t, history.Trim(t.Context(), c.limit, []*Revision{history.Find(c.needed)}))
			require.Equal(t, c.want, numbers(history.Revisions))
			require.Equal(t, c.want, numbers(readHistory(t, server).Revisions))
		})
	}
}

func TestPurgeDeletesTheNewestRevisionLast(t *testing.T) {
	server := serverWith(t, "superseded, superseded, superseded, uninstalling")
	history := readHistory(t, server)
	require.NoError(t, history.Purge(t.Context(), history.Revisions))
	require.Len(t, server.Writes(), 4)
	require.Equal(t, "DELETE "+secretName(4), server.Writes()[3])
}

func TestConcurrentChangeToARevision(t *testing.T) {
	for _, c := range []struct {
		name    string
		edit    func(secret *kube.Object)
		refused bool
	}{
		{"annotated by a backup tool", func(secret *kube.Object) { secret.SetAnnotations(map[string]string{"backup": "done"}) }, false},
		{"recreated", func(secret *kube.Object) { secret.SetUID("other") }, true},
		{"uninstalled by Helm", func(secret *kube.Object) {
			labels := secret.GetLabels()
			labels["status"] = "uninstalling"
			secret.SetLabels(labels)
		}, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			server := serverWith(t, "pending-install")
			history := readHistory(t, server)
			secret := server.Get(secretName(1))
			c.edit(secret)
			server.Set(secret)

			checkErr := history.CheckNewest(t.Context(), history.Newest())
			updateErr := history.Update(t.Context(), history.Newest(), release.StatusDeployed, "")
			if c.refused {
				require.True(t, kdu.Is(checkErr, kdu.ReleaseChanged), "%v", checkErr)
				require.True(t, kdu.Is(updateErr, kdu.ReleaseChanged), "%v", updateErr)
				require.Nil(t, readHistory(t, server).Deployed())
				return
			}
			require.NoError(t, checkErr)
			require.NoError(t, updateErr)
			require.NotNil(t, readHistory(t, server).Deployed())
			require.Equal(t, secret.GetAnnotations(), server.Get(secretName(1)).GetAnnotations())
		})
	}
}

func TestUpdateRetriesAConflictTwentyTimesWithoutPausing(t *testing.T) {
	server := serverWith(t, "pending-install")
	server.RefuseWrites(100, kubetest.Conflict())
	synctest.Test(t, func(t *testing.T) {
		history, start := readHistory(t, server), time.Now()
		err := history.Update(t.Context(), history.Newest(), release.StatusDeployed, "")
		require.True(t, kdu.Is(err, kdu.ObjectRefused), "%v", err)
		require.Len(t, server.Writes(), 21)
		require.Zero(t, time.Since(start))
	})
}

func TestCreateFindsItsRevisionNumberTaken(t *testing.T) {
	server := kubetest.NewServer(t)
	newRevision := func(operation kdu.OperationID, manifest string) *Revision {
		content := Content{Info: release.Info{Status: release.StatusPendingInstall}, Manifest: manifest}
		revision := FromList(nil, "edge", "core", kube.List{}).NewRevision(operation, content)
		require.NoError(t, revision.Encode())
		return revision
	}
	history, revision := readHistory(t, server), newRevision("op-1", "first")
	server.Set(revision.secret)

	err := history.Create(t.Context(), newRevision("op-2", "first"))
	require.True(t, kdu.Is(err, kdu.ReleaseChanged), "another operation wrote the revision: %v", err)
	require.ErrorIs(t, history.Create(t.Context(), newRevision("op-1", "second")), kdu.ErrSuspended, "an earlier server wrote the revision")
	require.NoError(t, history.Create(t.Context(), revision), "the reply to the same create was lost")
}

func TestLabelsThatHelmCopiedDoNotNameAWriter(t *testing.T) {
	secrets := releaseSecrets(t, "superseded, deployed")
	for _, secret := range secrets {
		labels := secret.GetLabels()
		labels["kdumgr/operation"], labels["kdumgr/revision"] = "op-1", "1"
		secret.SetLabels(labels)
	}
	history := FromList(nil, "edge", "core", kube.List{Objects: secrets})
	require.Equal(t, kdu.OperationID("op-1"), history.Find(1).OperationID())
	require.Empty(t, history.Find(2).OperationID())
}
