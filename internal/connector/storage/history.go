package storage

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"helm.sh/helm/v3/pkg/release"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// History is the revisions of one release, as they were read. Its methods that write keep it up to date.
type History struct {
	client          *kube.Client
	namespace, name string
	// Revisions is oldest first. It is empty if there is no such release.
	Revisions []*Revision
}

// Query selects the Secrets of a release.
func Query(namespace, name string) kube.Query {
	return kube.Query{Resource: kube.Secrets, Namespace: namespace, Labels: labels.Set{"owner": "helm", "name": name}.String()}
}

// Read returns a release's history. Unlike Helm, it never mistakes a failed request for an absent release.
func Read(ctx context.Context, client *kube.Client, namespace, name string) (*History, error) {
	list, err := client.List(ctx, Query(namespace, name))
	if err != nil {
		return nil, fmt.Errorf("read the release's history: %w", err)
	}
	return FromList(client, namespace, name, list), nil
}

// FromList returns the history in a list of the Secrets that Query selects.
func FromList(client *kube.Client, namespace, name string, list kube.List) *History {
	return &History{client: client, namespace: namespace, name: name, Revisions: revisionsIn(list)}
}

func revisionsIn(list kube.List) []*Revision {
	var revisions []*Revision
	for _, secret := range list.Objects {
		if number, err := strconv.ParseInt(secret.GetLabels()["version"], 10, 32); err == nil {
			revisions = append(revisions, &Revision{Number: int(number), secret: secret})
		}
	}
	slices.SortFunc(revisions, func(a, b *Revision) int { return cmp.Compare(a.Number, b.Number) })
	return revisions
}

// readMetadata returns the history as the cluster has it now, without the revisions' content.
func (h *History) readMetadata(ctx context.Context) (*History, error) {
	list, err := h.client.ListMetadata(ctx, Query(h.namespace, h.name))
	if err != nil {
		return nil, fmt.Errorf("read the release's history: %w", err)
	}
	return FromList(h.client, h.namespace, h.name, list), nil
}

// Unchanged reports whether the cluster still has exactly these revisions, with no write to any of them since they were read.
func (h *History) Unchanged(ctx context.Context) (bool, error) {
	current, err := h.readMetadata(ctx)
	if err != nil {
		return false, err
	}
	return h.Equal(current), nil
}

// Equal reports whether two histories have the same Secrets at the same resource versions.
func (h *History) Equal(other *History) bool {
	return slices.EqualFunc(h.Revisions, other.Revisions, func(a, b *Revision) bool {
		return a.UID() == b.UID() && a.secret.GetResourceVersion() == b.secret.GetResourceVersion()
	})
}

// Release returns the release's namespace and name.
func (h *History) Release() (namespace, name string) { return h.namespace, h.name }

// Newest returns the newest revision, or nil.
func (h *History) Newest() *Revision {
	if len(h.Revisions) == 0 {
		return nil
	}
	return h.Revisions[len(h.Revisions)-1]
}

// Find returns the revision with the number, or nil.
func (h *History) Find(number int) *Revision {
	if i := slices.IndexFunc(h.Revisions, func(r *Revision) bool { return r.Number == number }); i >= 0 {
		return h.Revisions[i]
	}
	return nil
}

// NextNumber returns the number that a new revision gets.
func (h *History) NextNumber() int {
	if newest := h.Newest(); newest != nil {
		return newest.Number + 1
	}
	return 1
}

// Deployed returns the newest deployed revision, or nil.
func (h *History) Deployed() *Revision {
	for _, revision := range slices.Backward(h.Revisions) {
		if revision.Status() == release.StatusDeployed {
			return revision
		}
	}
	return nil
}

// SinceLastDeployed returns the revisions whose objects may be in the cluster, oldest first: the last revision that was
// deployed, and all that failed or were interrupted after it. An uninstalled revision, and those before it, have no objects.
func (h *History) SinceLastDeployed() []*Revision {
	deployed := h.Deployed()
	for i, revision := range slices.Backward(h.Revisions) {
		switch {
		case revision.Status() == release.StatusUninstalled:
			return h.Revisions[i+1:]
		case revision == deployed, deployed == nil && revision.Status() == release.StatusSuperseded:
			return h.Revisions[i:]
		}
	}
	return h.Revisions
}
