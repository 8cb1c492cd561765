package storage

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// maxListedBytes limits the JSON of the metadata that ListReleases keeps. It is enough for about 20,000 revisions.
const maxListedBytes = 16 * kdu.MiB

// ListReleases returns the histories of the releases in a namespace, or in all namespaces if it is empty, whose key, which is
// "namespace/name", sorts after the given key. If not all of them fit into memory, it returns the first ones, and in next the
// key after which to go on.
// It reads only metadata: call LoadNewest before asking for the newest revision's content.
func ListReleases(ctx context.Context, client *kube.Client, namespace, after string) (histories []*History, next string, err error) {
	kept := &lowestReleases{after: after, maxBytes: maxListedBytes, releases: map[string]listedSecrets{}}
	err = eachSecretPage(ctx, client, kube.Query{Resource: kube.Secrets, Namespace: namespace, Labels: "owner=helm,name"}, kept.add)
	if err != nil {
		return nil, "", err
	}
	for _, key := range slices.Sorted(maps.Keys(kept.releases)) {
		secrets := kept.releases[key].objects
		history := FromList(client, secrets[0].GetNamespace(), secrets[0].GetLabels()["name"], kube.List{Objects: secrets})
		if history.Newest() != nil {
			histories = append(histories, history)
		}
	}
	return histories, kept.last, nil
}

// lowestReleases collects the Secrets of the releases whose keys sort first. It does not rely on the order of the pages.
type lowestReleases struct {
	// Keys up to after are left out. So are those beyond last, which is set once a release had to be dropped.
	after, last    string
	size, maxBytes kdu.Bytes
	releases       map[string]listedSecrets
}

type listedSecrets struct {
	objects []*kube.Object
	size    kdu.Bytes
}

func (f *lowestReleases) add(page kube.List) error {
	for _, secret := range page.Objects {
		key := secret.GetNamespace() + "/" + secret.GetLabels()["name"]
		if key <= f.after || f.last != "" && key > f.last {
			continue
		}
		// The copy lets the rest of the page be freed.
		metadata := &kube.Object{Object: secret.Object}
		metadata.SetManagedFields(nil)
		release, size := f.releases[key], page.Size/kdu.Bytes(len(page.Objects))
		f.releases[key] = listedSecrets{append(release.objects, metadata), release.size + size}
		f.size += size
	}
	if f.size <= f.maxBytes {
		return nil
	}
	keys := slices.Sorted(maps.Keys(f.releases))
	for i := len(keys) - 1; f.size > f.maxBytes; i-- {
		if i == 0 {
			return kube.ErrTooLarge
		}
		f.size -= f.releases[keys[i]].size
		delete(f.releases, keys[i])
		f.last = keys[i-1]
	}
	return nil
}

// Namespaces returns the namespaces that have a release with the name. It searches the namespace `within`, or all if that is empty.
func Namespaces(ctx context.Context, client *kube.Client, within, name string) ([]string, error) {
	namespaces := map[string]bool{}
	var size kdu.Bytes
	err := eachSecretPage(ctx, client, Query(within, name), func(page kube.List) error {
		for _, secret := range page.Objects {
			if namespace := secret.GetNamespace(); !namespaces[namespace] {
				namespaces[namespace], size = true, size+kdu.Bytes(len(namespace))
			}
		}
		if size > maxListedBytes {
			return kube.ErrTooLarge
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(namespaces)), nil
}

func eachSecretPage(ctx context.Context, client *kube.Client, q kube.Query, visit func(kube.List) error) error {
	err := client.EachMetadataPage(ctx, q, visit)
	if errors.Is(err, kube.ErrTooLarge) {
		return kdu.Errorf(kdu.LimitExceeded,
			"the cluster's release Secrets are too many or too large to list: name a namespace, or delete old revisions")
	}
	return err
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
