package storage

import (
	"slices"

	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// CachedHistory is a history without its charts, and with content only for the revisions that a status
// reads. It does not change.
type CachedHistory struct {
	revisions []Revision
	// Size is about how much memory it takes.
	Size kdu.Bytes
}

// CachedHistory returns the history's, or an error for a record that cannot be read. All changes to the
// revisions must have been written.
func (h *History) ForCache() (CachedHistory, error) {
	const metadataSize = 4 << 10
	var outline CachedHistory
	needed := append(slices.Clone(h.SinceLastDeployed()), h.Newest())
	for _, r := range h.Revisions {
		kept := Revision{Number: r.Number, secret: (&kube.Object{Object: map[string]any{"metadata": r.secret.Object["metadata"]}}).DeepCopy()}
		kept.secret.SetManagedFields(nil)
		size := metadataSize + len(r.secret.GetAnnotations()[sensitiveAnnotation])
		if slices.Contains(needed, r) {
			c, err := r.Content()
			if err != nil {
				return CachedHistory{}, err
			}
			kept.content = &Content{Info: c.Info, Manifest: c.Manifest, Hooks: CopyHooks(c.Hooks), Values: c.Values, chartInfo: new(c.ChartInfo())}
			// The record's JSON has replaced the bytes that are no UTF-8.
			kept.content.Info.Notes = string([]rune(c.Info.Notes))
			size += len(c.Manifest) + len(c.Values) + len(c.Info.Notes)
			for _, hook := range c.Hooks {
				size += len(hook.Manifest)
			}
		}
		outline.revisions, outline.Size = append(outline.revisions, kept), outline.Size+kdu.Bytes(size)
	}
	return outline, nil
}

// History returns a history that may only be read, and counts only if it turns out Unchanged.
func (o CachedHistory) History(client *kube.Client, namespace, name string) *History {
	h := &History{client: client, namespace: namespace, name: name}
	for _, revision := range o.revisions {
		h.Revisions = append(h.Revisions, &revision)
	}
	return h
}

// CopyHooks returns hooks whose runs can be noted apart.
func CopyHooks(hooks []*release.Hook) []*release.Hook {
	copies := make([]*release.Hook, len(hooks))
	for i, hook := range hooks {
		copies[i] = new(*hook)
	}
	return copies
}
