package release

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maxConcurrentDecodes bounds memory: a release Secret may take several megabytes while it is decoded.
const maxConcurrentDecodes = 8

// Summary is a release's newest revision.
type Summary struct {
	Instance *kdumgrv1.Instance
	Newest   RevisionID
}

// List returns up to limit releases whose target keys sort after the given key. If within has no
// namespace and the credentials may not list all namespaces, it lists the kubeconfig's namespace.
func (c Cluster) List(ctx context.Context, within kdu.Target, after string, limit int) ([]Summary, error) {
	histories, err := storage.ListReleases(ctx, c.Client, within.Namespace)
	if within.Namespace == "" && kdu.Is(err, kdu.ClusterForbidden) {
		histories, err = storage.ListReleases(ctx, c.Client, c.Client.Config().Namespace)
	}
	if err != nil {
		return nil, err
	}
	var page []*State
	for _, history := range histories {
		namespace, name := history.Release()
		target := kdu.Target{Cluster: within.Cluster, Namespace: namespace, Name: name}
		if target.Key() > after && len(page) < limit {
			s := c.NewState(target)
			s.Storage = history
			page = append(page, s)
		}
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

func (s *State) summarize(ctx context.Context) (Summary, error) {
	newest := IDOf(s.Storage.Newest())
	found, err := s.Storage.LoadNewest(ctx)
	if err != nil {
		return Summary{}, err
	}
	instance := s.History().Describe(newest, false)
	if !found {
		// The release was uninstalled after it was listed.
		instance.State = kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED
		instance.Description = ""
	}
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
