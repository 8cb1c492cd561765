package release

import (
	"context"
	"strings"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// maxConcurrentDecodes bounds memory: a release Secret may take several megabytes while it is decoded.
	maxConcurrentDecodes = 8
	// maxListings is how often one call lists a cluster whose releases do not fit into memory at once.
	maxListings = 8
)

// Summary is a release's newest revision.
type Summary struct {
	Instance *kdumgrv1.Instance
	Newest   RevisionID
}

// Filter selects releases.
type Filter struct {
	// Within is a cluster, or one of its namespaces.
	Within kdu.Target
	// LabelSelector is for the newest release Secret. It may be empty.
	LabelSelector string
}

// listedRelease is the description of a release Secret at one version.
type listedRelease struct {
	version  string
	instance *kdumgrv1.Instance
}

// List returns up to limit releases whose target keys sort after the given key. If the filter has no
// namespace and the credentials may not list all namespaces, it lists the kubeconfig's namespace.
func (c Cluster) List(ctx context.Context, filter Filter, after string, limit int) ([]Summary, error) {
	within := filter.Within
	selector, err := labels.Parse(filter.LabelSelector)
	if err != nil {
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "label_selector", "%.300s", err.Error())
	}
	page, err := c.selectReleases(ctx, within, selector, after, limit)
	if within.Namespace == "" && kdu.Is(err, kdu.ClusterForbidden) {
		within.Namespace = c.Client.Config().Namespace
		page, err = c.selectReleases(ctx, within, selector, after, limit)
	}
	if err != nil {
		return nil, err
	}

	summaries := make([]Summary, len(page))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentDecodes)
	for i, s := range page {
		group.Go(func() (err error) {
			summaries[i], err = s.summarize(ctx)
			return err
		})
	}
	return summaries, group.Wait()
}

// selectReleases returns up to limit releases, with only the metadata of their Secrets.
func (c Cluster) selectReleases(ctx context.Context, within kdu.Target, selector labels.Selector, after string, limit int) ([]*State, error) {
	var page []*State
	after = strings.TrimPrefix(after, string(within.Cluster)+"/")
	for range maxListings {
		histories, next, err := storage.ListReleases(ctx, c.Client, within.Namespace, after)
		if err != nil {
			return nil, err
		}
		for _, history := range histories {
			if len(page) < limit && selector.Matches(labels.Set(history.Newest().Labels())) {
				namespace, name := history.Release()
				s := c.NewState(kdu.Target{Cluster: within.Cluster, Namespace: namespace, Name: name})
				s.Storage = history
				page = append(page, s)
			}
		}
		if len(page) == limit || next == "" {
			return page, nil
		}
		after = next
	}
	return nil, kdu.Errorf(kdu.LimitExceeded, "the cluster has too many release Secrets to search: name a namespace, or ask for a smaller page")
}

// summarize reads the newest release Secret, unless a cache has that version of it.
func (s *State) summarize(ctx context.Context) (Summary, error) {
	newest, version := IDOf(s.Storage.Newest()), s.Storage.Newest().Version()
	if listed, ok := s.Cache.listed.Get(s.Target); ok && listed.version == version {
		return Summary{Instance: proto.CloneOf(listed.instance), Newest: newest}, nil
	}
	if cached := s.Cached(s.Target); cached != nil && cached.Storage.Equal(s.Storage) {
		return Summary{Instance: cached.History().Describe(newest, false), Newest: newest}, nil
	}
	found, err := s.Storage.LoadNewest(ctx)
	if err != nil {
		return Summary{}, err
	}
	instance := s.History().Describe(newest, false)
	if !found {
		// The release was uninstalled after it was listed.
		instance.State = kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED
		instance.Description = ""
		return Summary{Instance: instance, Newest: newest}, nil
	}
	listed := listedRelease{s.Storage.Newest().Version(), proto.CloneOf(instance)}
	s.Cache.listed.Put(s.Target, listed, kdu.Bytes(2*proto.Size(instance)))
	return Summary{Instance: instance, Newest: newest}, nil
}

// NamespacesWith returns the namespaces that have a Helm release with the name. If the credentials may
// not list all namespaces, it looks only in the kubeconfig's namespace.
func (c Cluster) NamespacesWith(ctx context.Context, name string) ([]string, error) {
	namespaces, err := storage.Namespaces(ctx, c.Client, "", name)
	if kdu.Is(err, kdu.ClusterForbidden) {
		return storage.Namespaces(ctx, c.Client, c.Client.Config().Namespace, name)
	}
	return namespaces, err
}
