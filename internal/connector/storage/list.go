package storage

import (
	"context"
	"maps"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// ListReleases returns the history of each release in a namespace, or in all namespaces if it is empty, sorted by namespace and
// name. It reads only metadata: call LoadNewest before asking for the newest revision's content.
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
		history := FromList(client, first.GetNamespace(), first.GetLabels()["name"], kube.List{Objects: secrets[key]})
		if history.Newest() != nil {
			all = append(all, history)
		}
	}
	return all, nil
}

// LoadNewest reads the whole Secret of the newest revision, for a history from ListReleases. It reports whether that Secret
// still exists.
func (h *History) LoadNewest(ctx context.Context) (found bool, err error) {
	secret, err := h.client.Get(ctx, h.Newest().Ref())
	if err != nil {
		return false, err
	}
	if secret == nil {
		return false, nil
	}
	h.Newest().secret = secret
	return true, nil
}
