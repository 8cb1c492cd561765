package storage

import (
	"context"
	"maps"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// ListReleases returns the history of each release in a namespace, or with none in all, by namespace and
// name. Their revisions have no content until LoadNewest.
func ListReleases(ctx context.Context, client *kube.Client, namespace string) ([]*History, error) {
	list, err := client.ListMetadata(ctx, kube.Query{Resource: kube.Secrets, Namespace: namespace, Labels: "owner=helm,name"})
	if err != nil {
		return nil, err
	}
	secrets := map[string][]*kube.Object{}
	for _, secret := range list.Objects {
		key := secret.GetNamespace() + "/" + secret.GetLabels()["name"]
		secrets[key] = append(secrets[key], secret)
	}
	var all []*History
	for _, key := range slices.Sorted(maps.Keys(secrets)) {
		first := secrets[key][0]
		if h := FromList(client, first.GetNamespace(), first.GetLabels()["name"], kube.List{Objects: secrets[key]}); h.Newest() != nil {
			all = append(all, h)
		}
	}
	return all, nil
}

// Release returns the release's namespace and name.
func (h *History) Release() (namespace, name string) { return h.namespace, h.name }

// LoadNewest reads the whole of a surveyed release's newest revision, if that is still there.
func (h *History) LoadNewest(ctx context.Context) (found bool, err error) {
	secret, err := h.client.Get(ctx, h.Newest().ref())
	if secret != nil {
		h.Newest().secret = secret
	}
	return secret != nil, err
}
