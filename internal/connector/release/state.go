// Package release reads a Helm release: its stored revisions, their objects and values, and the
// secrets in them that must be masked. Packages action and status build on its State. Callers outside
// the connector get a History, which has no Helm or Kubernetes types.
package release

import (
	"context"
	"strconv"

	"golang.org/x/sync/errgroup"
	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/chart/renderer"
	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/mask"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Cluster is what reading the releases of one cluster needs.
type Cluster struct {
	Client   *kube.Client
	Renderer renderer.Renderer
	Cache    Cache
	// KnownSensitiveKeys are value keys to mask, besides those that the release Secrets list.
	KnownSensitiveKeys values.Keys
}

// State is what one call has read of a release, which need not exist. It is for one goroutine.
type State struct {
	Cluster
	Target  kdu.Target
	Storage *storage.History
	// ServedAPIs is what the cluster serves. APIs also has the kinds of the CRDs that a plan will create.
	APIs, ServedAPIs *kube.APIs
	// Masker knows the secrets of every revision that was passed to Documents.
	Masker mask.Masker

	documents map[*storage.Revision][]manifest.Document
}

// NewState returns a state for which nothing has been read yet.
func (c Cluster) NewState(target kdu.Target) *State {
	return &State{
		Cluster: c, Target: target, Masker: mask.Masker{Namespace: target.Namespace}, documents: map[*storage.Revision][]manifest.Document{},
	}
}

// Load reads a release's revisions. If apis is nil, it runs discovery at the same time.
func (c Cluster) Load(ctx context.Context, target kdu.Target, apis *kube.APIs) (*State, error) {
	s := c.NewState(target)
	s.APIs = apis
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.Reload(ctx) })
	if apis == nil {
		group.Go(func() error { return s.Discover(ctx) })
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return s, nil
}

// Reload reads the release's revisions from the cluster.
func (s *State) Reload(ctx context.Context) error {
	history, err := storage.Read(ctx, s.Client, s.Target.Namespace, s.Target.Name)
	if err != nil {
		return err
	}
	s.Storage = history
	return nil
}

// Discover asks the cluster which APIs it serves now.
func (s *State) Discover(ctx context.Context) error {
	apis, err := s.Client.Discover(ctx)
	if err != nil {
		return err
	}
	s.APIs, s.ServedAPIs = apis, apis
	return nil
}

// Exists reports whether the cluster stores any revision of the release.
func (s *State) Exists() bool { return s.Storage.Newest() != nil }

// Installed reports whether the release exists and was not uninstalled with its history kept.
func (s *State) Installed() bool {
	return s.Exists() && s.Storage.Newest().Status() != helmrelease.StatusUninstalled
}

// ErrNotFound returns the error for a release that does not exist.
func (s *State) ErrNotFound() error {
	return kdu.Errorf(kdu.InstanceNotFound, "there is no %s", s.Target)
}

// Owner returns the release as the ownership annotations of its objects name it.
func (s *State) Owner() apply.Owner {
	return apply.Owner{Name: s.Target.Name, Namespace: s.Target.Namespace}
}

// Revision returns the revision with a number, or RevisionNotFound.
func (s *State) Revision(number int32) (*storage.Revision, error) {
	if found := s.Storage.Find(int(number)); found != nil {
		return found, nil
	}
	var stored []string
	for _, revision := range s.Storage.Revisions {
		stored = append(stored, strconv.Itoa(revision.Number))
	}
	return nil, kdu.FieldErrorf(kdu.RevisionNotFound, "revision", "%s has no revision %d, only %s",
		s.Target, number, kdu.Enumerate(stored, ", "))
}

// Documents returns the objects in a revision's manifest, without its hooks. It also adds the secrets
// in the manifest, the hooks and the values to the masker.
func (s *State) Documents(revision *storage.Revision) ([]manifest.Document, error) {
	if documents, ok := s.documents[revision]; ok {
		return documents, nil
	}
	content, err := revision.Content()
	if err != nil {
		return nil, err
	}
	if sensitive := s.SensitiveKeys(); len(sensitive) > 0 {
		// Values that cannot be decoded were never rendered, so nothing can quote them.
		given, _ := values.FromJSON(content.Values)
		s.Masker.AddValues(sensitive.ValuesIn(given)...)
	}
	for _, hook := range content.Hooks {
		// A hook that does not parse is reported when its event comes.
		documents, _ := s.Cache.parser.Parse(hook.Manifest, hook.Path)
		s.Masker.AddSecrets(documents)
	}
	documents, err := s.Parse(content.Manifest)
	if err != nil {
		return nil, err
	}
	s.Masker.AddSecrets(documents)
	s.documents[revision] = documents
	return documents, nil
}

// Parse returns the objects in a manifest. They are shared with a cache, and must not be modified.
func (s *State) Parse(text string) ([]manifest.Document, error) {
	return s.Cache.parser.Parse(text, "the manifest")
}

// Objects returns a stored revision's objects with their API resources. Objects whose kind the
// cluster no longer serves are returned separately.
func (s *State) Objects(revision *storage.Revision) (objects []manifest.Object, unserved []manifest.Document, err error) {
	documents, err := s.Documents(revision)
	if err != nil {
		return nil, nil, err
	}
	return manifest.ResolveStored(documents, s.APIs, s.Target.Namespace)
}

// Items returns one item for each object that any of the revisions has. The revisions must be oldest
// first. An item's body comes from the newest revision that has the object.
func (s *State) Items(revisions []*storage.Revision) ([]*apply.Item, error) {
	var items []*apply.Item
	byID := map[kube.ID]*apply.Item{}
	for _, revision := range revisions {
		objects, _, err := s.Objects(revision)
		if err != nil {
			return nil, err
		}
		for _, object := range objects {
			item := byID[object.ID()]
			if item == nil {
				item = &apply.Item{}
				byID[object.ID()] = item
				items = append(items, item)
			}
			item.Object = object
			item.Originals = append(item.Originals, object.Body)
			if revision.Status() == helmrelease.StatusDeployed {
				item.Reclaimable = true
			}
		}
	}
	return items, nil
}
