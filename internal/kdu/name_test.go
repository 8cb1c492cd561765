package kdu

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func requireInvalidField(t *testing.T, err error, field string) {
	t.Helper()
	require.Error(t, err)
	require.Equal(t, InvalidArgument, AsError(err).Reason)
	require.Equal(t, field, AsError(err).Field)
}

func TestClusterIDIsThePartAfterTheLastColon(t *testing.T) {
	longest := strings.Repeat("a", 128)
	for text, want := range map[string]ClusterID{
		"edge": "edge", "kube-system:Edge_1.a": "Edge_1.a", "a:b:c": "c", longest: ClusterID(longest),
	} {
		id, err := ParseClusterID(text)
		require.NoError(t, err, text)
		require.Equal(t, want, id)
	}
	for _, text := range []string{"", "edge:", "..", "a/b", "-a", "a b", "a\n", longest + "a", "kdumgr", "ns:KDUmgr"} {
		_, err := ParseClusterID(text)
		requireInvalidField(t, err, "cluster_id")
	}
}

func TestNamespacesFollowKubernetesRules(t *testing.T) {
	for _, name := range []string{"", "a", "5g-core", strings.Repeat("a", 63)} {
		require.NoError(t, CheckNamespace(name), name)
	}
	for _, name := range []string{"Core", "a.b", "-a", "a-", "a_b", strings.Repeat("a", 64)} {
		requireInvalidField(t, CheckNamespace(name), "namespace")
	}
}

func TestInstanceNamesFollowHelmsRules(t *testing.T) {
	for _, name := range []string{"", "a", "5g-core", "amf.v2", strings.Repeat("a", 53)} {
		require.NoError(t, CheckName(name), name)
	}
	for _, name := range []string{"Core", "a..b", "a.-b", ".a", "a-", "a/b", strings.Repeat("a", 54)} {
		requireInvalidField(t, CheckName(name), "name")
	}
}

func TestParseTargetReportsTheFirstInvalidField(t *testing.T) {
	for field, req := range map[string]*kdumgrv1.InstallRequest{
		"cluster_id": {ClusterId: "!", Namespace: "!", Name: "!"},
		"namespace":  {ClusterId: "edge", Namespace: "!", Name: "!"},
		"name":       {ClusterId: "edge", Namespace: "core", Name: "!"},
	} {
		_, err := ParseTarget(req)
		requireInvalidField(t, err, field)
	}
	target, err := ParseTarget(&kdumgrv1.InstallRequest{ClusterId: "kube-system:edge", Namespace: "core", Name: "amf"})
	require.NoError(t, err)
	require.Equal(t, Target{Cluster: "edge", Namespace: "core", Name: "amf"}, target)
}

// The keys are stored, so they must never change.
func TestOperationsOnInstancesStacksAndClustersHaveDifferentKeys(t *testing.T) {
	for key, op := range map[string]*kdumgrv1.Operation{
		"edge/core/amf":   {Kind: kdumgrv1.OperationKind_OPERATION_KIND_INSTALL, ClusterId: "edge", Namespace: "core", Name: "amf"},
		"edge/:stack/amf": {Kind: kdumgrv1.OperationKind_OPERATION_KIND_APPLY_STACK, ClusterId: "edge", Name: "amf"},
		"edge/:stack/upf": {Kind: kdumgrv1.OperationKind_OPERATION_KIND_DELETE_STACK, ClusterId: "edge", Name: "upf"},
		"edge//":          {ClusterId: "edge"},
	} {
		require.Equal(t, key, TargetOf(op).Key())
	}
}

func TestDigestIsParsedWithOrWithoutItsAlgorithm(t *testing.T) {
	const abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
	require.Equal(t, Digest("sha256:"+abc), DigestOf([]byte("abc")))
	for _, text := range []string{abc, "sha256:" + abc, strings.ToUpper("sha256:" + abc)} {
		digest, ok := ParseDigest(text)
		require.True(t, ok, text)
		require.Equal(t, Digest("sha256:"+abc), digest)
	}
	for _, text := range []string{"", abc[1:], abc + "0", "sha512:" + abc, "../" + abc[3:]} {
		_, ok := ParseDigest(text)
		require.False(t, ok, text)
	}
}

func TestLabelsAreLimitedInKeysValuesAndNumber(t *testing.T) {
	labels := map[string]string{"example.com/Site_1": "any text, even ü", strings.Repeat("k", 317): strings.Repeat("v", 256)}
	for i := len(labels); i < 64; i++ {
		labels[fmt.Sprint("key", i)] = ""
	}
	require.NoError(t, CheckLabels(labels))

	labels["one-too-many"] = ""
	for _, invalid := range []map[string]string{
		labels, {"": "v"}, {"a b": "v"}, {"/a": "v"}, {strings.Repeat("k", 318): "v"}, {"key": strings.Repeat("v", 257)},
	} {
		requireInvalidField(t, CheckLabels(invalid), "labels")
	}
}
