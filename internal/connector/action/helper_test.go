package action

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	helmrelease "helm.sh/helm/v3/pkg/release"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func parseDocuments(t *testing.T, text string) []manifest.Document {
	t.Helper()
	documents, err := manifest.Parse(text, "test.yaml")
	require.NoError(t, err)
	return documents
}

// liveItem returns an item that is in the cluster just as the manifest has it, owned by the release "core".
func liveItem(t *testing.T, resource kube.Resource, name, fields string) *apply.Item {
	t.Helper()
	text := fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}", resource.GroupVersion(), resource.Kind, name, fields)
	document := parseDocuments(t, text)[0]
	return &apply.Item{
		Object: manifest.Object{Ref: kube.Ref{Resource: resource, Name: name}, Document: document},
		Live:   apply.Owner{Name: "core", Namespace: "5g"}.WithOwnership(document.Body),
	}
}

// releaseWith returns the release "core" with revisions of the given statuses, which `helm` wrote. It has no cluster.
func releaseWith(options *kdumgrv1.Options, statuses ...helmrelease.Status) (*Release, *DryRunOperation) {
	var list kube.List
	for i, status := range statuses {
		secret := &kube.Object{}
		secret.SetUID(types.UID(fmt.Sprint("uid-", i+1)))
		secret.SetLabels(map[string]string{"version": strconv.Itoa(i + 1), "status": status.String()})
		list.Objects = append(list.Objects, secret)
	}
	state := release.Cluster{}.NewState(kdu.Target{Cluster: "edge1", Namespace: "5g", Name: "core"})
	state.APIs = &kube.APIs{}
	state.Storage = storage.FromList(nil, "5g", "core", list)
	op := &DryRunOperation{}
	return newRelease(state, Request{Operation: op, Options: kdu.Options{Options: options}}), op
}

func names(items []*apply.Item) (all []string) {
	for _, item := range items {
		all = append(all, item.Name)
	}
	return all
}
