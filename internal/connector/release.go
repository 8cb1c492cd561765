package connector

import (
	"context"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/timestamppb"
	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/mask"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Release is a Helm release, or the place for one, as one call sees it. It serves one goroutine.
type Release struct {
	client   *kube.Client
	workshop Renderer
	memory   memory
	target   kdu.Target
	history  *storage.History
	// apis has the kinds of the CRDs that a plan is to bring, and served only the cluster's.
	apis, served *kube.APIs
	// parsed has the objects of the revisions that were needed. masker knows their secrets.
	parsed map[*storage.Revision][]manifest.Document
	masker mask.Masker
	// known are the sensitive keys that the history may have lost.
	known []string

	// The rest is set only for a change.
	operation Operation
	journal   *recordv1.Journal
	options   kdu.Options
	applier   *apply.Applier
	// namespace and readAhead were looked for together with the history, and serve the first plan.
	namespace   *namespace
	readAhead   map[kube.Ref]*kube.Object
	readAheadAt time.Time
	// lookedUp has the Secrets that the templates of the next revision have read.
	lookedUp []kube.Ref
}

func (c *Cluster) release(target kdu.Target) *Release {
	return &Release{client: c.client, workshop: c.workshop, memory: c.memory, target: target, known: c.sensitive, parsed: map[*storage.Revision][]manifest.Document{}}
}

func (r *Release) owner() apply.Owner {
	return apply.Owner{Name: r.target.Name, Namespace: r.target.Namespace}
}

// open reads the history and, unless apis is given, what the cluster serves.
func (c *Cluster) open(ctx context.Context, target kdu.Target, apis *kube.APIs) (*Release, error) {
	r := c.release(target)
	r.apis = apis
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		r.history, err = storage.Read(ctx, c.client, target.Namespace, target.Name)
		return err
	})
	if apis == nil {
		group.Go(func() error { return r.rediscover(ctx) })
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *Release) rediscover(ctx context.Context) error {
	apis, err := r.client.Discover(ctx)
	if err == nil {
		r.apis, r.served = apis, apis
	}
	return err
}

// Reread reads the history again, after another tool has changed it. Earlier plans are void.
func (r *Release) Reread(ctx context.Context) error {
	history, err := storage.Read(ctx, r.client, r.target.Namespace, r.target.Name)
	if err == nil {
		r.history, r.namespace, r.readAhead = history, nil, nil
	}
	return err
}

// Exists reports whether the cluster has any record of the release.
func (r *Release) Exists() bool { return r.history.Newest() != nil }

// Absent reports whether there is no release, or only its history.
func (r *Release) Absent() bool {
	return !r.Exists() || r.history.Newest().Status() == release.StatusUninstalled
}

// Sensitive returns the keys of the values that are masked.
func (r *Release) Sensitive() values.Keys { return r.history.SensitiveKeys().With(r.known) }

// RevisionID tells a revision from any other, even from one of the same number.
type RevisionID struct {
	Number int32
	UID    string
}

func idOf(revision *storage.Revision) RevisionID {
	if revision == nil {
		return RevisionID{}
	}
	return RevisionID{Number: int32(revision.Number), UID: revision.UID()}
}

// Revisions returns the revisions that the cluster keeps, oldest first.
func (r *Release) Revisions() []RevisionID {
	ids := make([]RevisionID, len(r.history.Revisions))
	for i, revision := range r.history.Revisions {
		ids[i] = idOf(revision)
	}
	return ids
}

// Deployed returns the revision in force, or zero.
func (r *Release) Deployed() RevisionID { return idOf(r.history.Deployed()) }

// Instance describes the newest revision, with its secrets masked. The release must exist.
func (r *Release) Instance() (*kdumgrv1.Instance, error) {
	newest := r.history.Newest()
	if _, err := r.documents(newest); err != nil {
		return nil, err
	}
	content, err := newest.Content()
	if err != nil {
		return nil, err
	}
	instance := r.describe(newest, content)
	instance.Description = r.masker.Text(instance.Description)
	return instance, nil
}

func (r *Release) describe(revision *storage.Revision, content *storage.Content) *kdumgrv1.Instance {
	chart := content.ChartInfo()
	return &kdumgrv1.Instance{
		ClusterId: string(r.target.Cluster), Namespace: r.target.Namespace, Name: r.target.Name,
		Revision: int32(revision.Number), State: stateOf(revision.Status()), Description: content.Info.Description,
		ChartName: chart.Name, ChartVersion: chart.Version, AppVersion: chart.AppVersion,
		CreateTime: timestamp(content.Info.FirstDeployed.Time), UpdateTime: timestamp(content.Info.LastDeployed.Time),
	}
}

func stateOf(status release.Status) kdumgrv1.InstanceState {
	name := "INSTANCE_STATE_" + strings.ToUpper(strings.ReplaceAll(status.String(), "-", "_"))
	if state, ok := kdumgrv1.InstanceState_value[name]; ok {
		return kdumgrv1.InstanceState(state)
	}
	return kdumgrv1.InstanceState_INSTANCE_STATE_UNKNOWN
}

func timestamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

// documents returns a revision's objects, hooks apart, and learns the secrets in both and in its values.
func (r *Release) documents(revision *storage.Revision) ([]manifest.Document, error) {
	if documents, ok := r.parsed[revision]; ok {
		return documents, nil
	}
	content, err := revision.Content()
	if err != nil {
		return nil, err
	}
	if sensitive := r.Sensitive(); len(sensitive) > 0 {
		// Values that cannot be read have rendered nothing.
		given, _ := values.FromJSON(content.Values)
		r.masker.AddValues(sensitive.In(given)...)
	}
	for _, hook := range content.Hooks {
		// A hook that does not parse is reported when its event comes.
		documents, _ := r.memory.parser.Parse(hook.Manifest, hook.Path)
		r.masker.AddSecrets(documents)
	}
	documents, err := r.memory.parser.Parse(content.Manifest, "the manifest")
	if err != nil {
		return nil, err
	}
	r.masker.AddSecrets(documents)
	r.parsed[revision] = documents
	return documents, nil
}

// recorded returns an item for each object that any of the revisions has, as the newest of them has
// it. The revisions are oldest first.
func (r *Release) recorded(revisions []*storage.Revision) ([]*apply.Item, error) {
	var items []*apply.Item
	byID := map[kube.ID]*apply.Item{}
	for _, revision := range revisions {
		documents, err := r.documents(revision)
		if err != nil {
			return nil, err
		}
		objects, _, err := manifest.ResolveStored(documents, r.apis, r.target.Namespace)
		if err != nil {
			return nil, err
		}
		for _, object := range objects {
			item := byID[object.ID()]
			if item == nil {
				item = &apply.Item{}
				byID[object.ID()], items = item, append(items, item)
			}
			item.Object, item.Originals = object, append(item.Originals, object.Body)
			item.Reclaimable = item.Reclaimable || revision.Status() == release.StatusDeployed
		}
	}
	return items, nil
}
