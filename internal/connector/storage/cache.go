package storage

import (
	"slices"

	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// CachedHistory is a small, immutable copy of a history. It has no charts, and has content only for the revisions that Status
// reads.
type CachedHistory struct {
	revisions []Revision
	// Size estimates the memory that the copy takes.
	Size kdu.Bytes
}

// ForCache returns the history's copy for a cache, or an error if a release Secret cannot be decoded. All changes to the
// revisions must have been written first.
func (h *History) ForCache() (CachedHistory, error) {
	const metadataSize = 4 << 10
	var cached CachedHistory
	needContent := append(slices.Clone(h.SinceLastDeployed()), h.Newest())
	for _, r := range h.Revisions {
		metadata := &kube.Object{Object: map[string]any{"metadata": r.secret.Object["metadata"]}}
		revision := Revision{Number: r.Number, secret: metadata.DeepCopy()}
		revision.secret.SetManagedFields(nil)
		cached.Size += kdu.Bytes(metadataSize + len(r.secret.GetAnnotations()[sensitiveAnnotation]))
		if slices.Contains(needContent, r) {
			content, err := r.Content()
			if err != nil {
				return CachedHistory{}, err
			}
			revision.content = content.withoutChart()
			cached.Size += content.sizeWithoutChart()
		}
		cached.revisions = append(cached.revisions, revision)
	}
	return cached, nil
}

// withoutChart returns a copy that has only the name and the versions of the chart.
func (c *Content) withoutChart() *Content {
	small := &Content{
		Info: c.Info, Manifest: c.Manifest, Hooks: CopyHooks(c.Hooks), Values: c.Values,
		HelmVersion: c.HelmVersion, ApplyMethod: c.ApplyMethod, chartInfo: new(c.ChartInfo()),
	}
	// Encoding to JSON has replaced invalid UTF-8 in the stored notes. Do the same, so that the copy equals what a read returns.
	small.Info.Notes = string([]rune(c.Info.Notes))
	return small
}

func (c *Content) sizeWithoutChart() kdu.Bytes {
	size := len(c.Manifest) + len(c.Values) + len(c.Info.Notes)
	for _, hook := range c.Hooks {
		size += len(hook.Manifest)
	}
	return kdu.Bytes(size)
}

// History returns the cached history, for reading only. It may be stale: check it with Unchanged before relying on it.
func (c CachedHistory) History(client *kube.Client, namespace, name string) *History {
	h := &History{client: client, namespace: namespace, name: name}
	for _, revision := range c.revisions {
		h.Revisions = append(h.Revisions, &revision)
	}
	return h
}

// CopyHooks returns shallow copies of the hooks, so that setting a copy's LastRun does not change the original.
func CopyHooks(hooks []*release.Hook) []*release.Hook {
	copies := make([]*release.Hook, len(hooks))
	for i, hook := range hooks {
		copies[i] = new(*hook)
	}
	return copies
}
