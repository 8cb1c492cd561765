package lifecycle

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func credential(secret, server, password string) *kdumgrv1.RegistryCredential {
	return &kdumgrv1.RegistryCredential{SecretName: secret, Server: server, Password: password}
}

func revisionNumbers(record *recordv1.Instance) (numbers []int32) {
	for _, revision := range record.GetRevisions() {
		numbers = append(numbers, revision.GetNumber())
	}
	return numbers
}

func TestRevisionThatHelmWroteInheritsAllInputsButTheChart(t *testing.T) {
	inputs := &revisionInputs{
		ChartDigest: "sha256:a", PostRender: &kdumgrv1.PostRender{},
		RegistryCredentials: []*kdumgrv1.RegistryCredential{credential("pull", "r", "p")},
	}
	record := &recordv1.Instance{Revisions: []*recordv1.Revision{{Number: 2, SecretUid: "u2", Recipe: inputs}}}

	require.Same(t, inputs, inputsOf(record, connector.RevisionID{Number: 2, UID: "u2"}))
	later := inputsOf(record, connector.RevisionID{Number: 3, UID: "helm"})
	require.Empty(t, later.GetChartDigest())
	require.Same(t, inputs.GetPostRender(), later.GetPostRender())
	require.True(t, sameRegistryCredentials(inputs, later))
	require.Zero(t, proto.Size(inputsOf(record, connector.RevisionID{Number: 2, UID: "reinstalled"})), "the number alone is no match")
	require.Zero(t, proto.Size(inputsOf(record, connector.RevisionID{Number: 1, UID: "helm"})))
}

func TestOverridesKeepWhatTheRequestLeavesOut(t *testing.T) {
	base := &revisionInputs{
		ChartDigest: "sha256:a", PostRender: &kdumgrv1.PostRender{}, Environment: true,
		RegistryCredentials: []*kdumgrv1.RegistryCredential{credential("pull", "r", "old")},
	}
	require.True(t, proto.Equal(base, withOverrides(base, "", nil, nil)))

	postRender, credentials := &kdumgrv1.PostRender{}, []*kdumgrv1.RegistryCredential{credential("pull", "r", "new")}
	replaced := withOverrides(base, "sha256:b", postRender, credentials)
	require.Equal(t, "sha256:b", replaced.GetChartDigest())
	require.Same(t, postRender, replaced.GetPostRender())
	require.Equal(t, credentials, replaced.GetRegistryCredentials())
}

func TestRecordKeepsInputsOnlyForRevisionsInTheCluster(t *testing.T) {
	record := &recordv1.Instance{Revisions: []*recordv1.Revision{{Number: 1, SecretUid: "u1"}, {Number: 2, SecretUid: "u2"}}}
	journal := &recordv1.Journal{
		Change: &recordv1.Pass{Revision: 3, SecretUid: "u3", Recipe: &revisionInputs{ChartDigest: "new"}},
		Undo:   &recordv1.Pass{Revision: 4, SecretUid: "u4", Recipe: &revisionInputs{ChartDigest: "old"}},
	}
	inCluster := []connector.RevisionID{{Number: 2, UID: "u2"}, {Number: 3, UID: "u3"}, {Number: 4, UID: "u4"}}
	for range 2 {
		updateInputs(record, journal, inCluster)
		require.Equal(t, []int32{2, 3, 4}, revisionNumbers(record))
	}
	require.Equal(t, "old", inputsOf(record, inCluster[2]).GetChartDigest())
}

func TestOversizedRecordLosesItsOldestInputsButKeepsTwo(t *testing.T) {
	for size, kept := range map[int][]int32{maxRecordBytes / 4: {3, 4, 5}, maxRecordBytes: {4, 5}} {
		record, large := &recordv1.Instance{}, &revisionInputs{ChartDigest: strings.Repeat("x", size)}
		var inCluster []connector.RevisionID
		for number := int32(1); number <= 5; number++ {
			record.Revisions = append(record.Revisions, &recordv1.Revision{Number: number, Recipe: large})
			inCluster = append(inCluster, connector.RevisionID{Number: number})
		}
		updateInputs(record, &recordv1.Journal{}, inCluster)
		require.Equal(t, kept, revisionNumbers(record))
	}
}

func TestRollbackUsesTheCurrentPasswordOfEachRegistry(t *testing.T) {
	old := &revisionInputs{RegistryCredentials: []*kdumgrv1.RegistryCredential{
		credential("pull", "a", "old"), credential("pull", "b", "old"),
	}}
	current := &revisionInputs{RegistryCredentials: []*kdumgrv1.RegistryCredential{
		credential("pull", "a", "new"), credential("x", "b", "new"),
	}}

	merged := withCurrentPasswords(old, current).GetRegistryCredentials()
	require.Equal(t, "new", merged[0].GetPassword())
	require.Equal(t, "old", merged[1].GetPassword(), "another Secret's password is not this one's")
	require.Equal(t, "old", old.GetRegistryCredentials()[0].GetPassword(), "the old revision's inputs stay as they are")
}
