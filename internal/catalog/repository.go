package catalog

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

var repositoryName = regexp.MustCompile(`^[A-Za-z0-9][-A-Za-z0-9._]{0,127}$`)

func checkRepositoryName(name string) error {
	if !repositoryName.MatchString(name) {
		return kdu.FieldErrorf(kdu.InvalidArgument, "name",
			"%.140q is no repository's name: use up to 128 letters, digits, '.', '_' and '-', starting with a letter or digit", name)
	}
	return nil
}

func parseRepositoryURL(text string, credentials *kdumgrv1.Credentials) (remote.Address, error) {
	return remote.Parse(text, credentials, remote.HTTPS, remote.HTTP, remote.OCI)
}

func recordOf(name string, cluster kdu.ClusterID, origin kdumgrv1.RepositoryOrigin, address remote.Address) *recordv1.Repository {
	return &recordv1.Repository{
		Repository: &kdumgrv1.Repository{
			Name: name, Url: address.String(), ClusterId: string(cluster), Origin: origin, HasCredentials: remote.HasLogin(address.Credentials()),
		},
		Url: address.URL(), Credentials: address.Credentials(),
	}
}

// Add records a repository that answers, for the view's cluster or else for all.
func (v *View) Add(ctx context.Context, req *kdumgrv1.AddRepositoryRequest) (*kdumgrv1.Repository, error) {
	address, err := parseRepositoryURL(req.GetUrl(), req.GetCredentials())
	err = cmp.Or(checkRepositoryName(req.GetName()), kdu.InField("url", err), remote.CheckCredentials("credentials", req.GetCredentials()))
	if err != nil {
		return nil, err
	}
	record := recordOf(req.GetName(), v.Cluster, kdumgrv1.RepositoryOrigin_REPOSITORY_ORIGIN_ADDED, address)
	record.Repository.UpdateTime = timestamppb.Now()
	if err := v.probe(ctx, address); err != nil {
		return nil, kdu.InField("url", err)
	}
	return record.GetRepository(), v.store.PutRepository(ctx, record)
}

// probe asks a repository now, and reads its index if it has one.
func (v *View) probe(ctx context.Context, address remote.Address) error {
	if address.IsOCI() {
		return v.client.ProbeRegistry(ctx, address)
	}
	_, err := v.indexes.since(ctx, v.Renderer, address, time.Now())
	return err
}

// Update reads the named repository again, or with no name all but the built-in one. One that
// fails does not keep the others from being read.
func (v *View) Update(ctx context.Context, name string) (updated []*kdumgrv1.Repository, err error) {
	var chosen []listed
	if name == "" {
		chosen, err = v.reachable(ctx)
		chosen = slices.DeleteFunc(chosen, func(r listed) bool {
			return r.GetRepository().GetOrigin() == kdumgrv1.RepositoryOrigin_REPOSITORY_ORIGIN_BUILT_IN
		})
	} else {
		chosen = make([]listed, 1)
		chosen[0], err = v.named(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	for _, r := range chosen {
		failure := v.update(ctx, r)
		switch name := r.GetRepository().GetName(); {
		case failure == nil:
			updated = append(updated, r.GetRepository())
		case err == nil:
			err = fmt.Errorf("repository %q: %w", name, failure)
		default:
			err = fmt.Errorf("%w. Repository %q: %s", err, name, failure.Error())
		}
	}
	return updated, err
}

func (v *View) update(ctx context.Context, r listed) error {
	r.Repository.Repository.UpdateTime = timestamppb.Now()
	address, err := v.addressOf(ctx, r)
	if err == nil {
		err = v.probe(ctx, address)
	}
	if err != nil || r.GetRepository().GetOrigin() != kdumgrv1.RepositoryOrigin_REPOSITORY_ORIGIN_ADDED {
		return err
	}
	// The time has the other servers read it again too.
	return v.store.TouchRepository(ctx, r.GetRepository())
}

// Remove forgets a repository that was added for the view's cluster, or with none for all.
func (v *View) Remove(ctx context.Context, name string) error {
	if err := checkRepositoryName(name); err != nil {
		return err
	}
	err := v.store.DeleteRepository(ctx, v.Cluster, name)
	if !kdu.Is(err, kdu.RepositoryNotFound) {
		return err
	}
	other, absent := v.named(ctx, name)
	switch {
	case absent != nil:
		return err
	case other.GetRepository().GetOrigin() == kdumgrv1.RepositoryOrigin_REPOSITORY_ORIGIN_ADDED:
		return fmt.Errorf("%w: the one of that name is global, so leave cluster_id out", err)
	case other.GetRepository().GetOrigin() == kdumgrv1.RepositoryOrigin_REPOSITORY_ORIGIN_OSM:
		return fmt.Errorf("%w: the one of that name is in OSM's list, which kdumgr only reads", err)
	}
	return fmt.Errorf("%w: the one of that name is built in", err)
}

// Repositories lists those that the view's cluster reaches or, without one, all but OSM's. Their
// keys are store.RepositoryKey.
func (v *View) Repositories(ctx context.Context, page store.Page) (found []*kdumgrv1.Repository, err error) {
	all, err := v.reachable(ctx)
	if err := cmp.Or(err, v.osmFault); err != nil {
		return nil, err
	}
	for _, r := range all {
		found = append(found, r.GetRepository())
	}
	if v.Cluster == "" {
		scoped, err := v.store.ClustersRepositories(ctx, page)
		if err != nil {
			return nil, err
		}
		for _, record := range scoped {
			found = append(found, record.GetRepository())
		}
	}
	found = slices.DeleteFunc(found, func(r *kdumgrv1.Repository) bool { return store.RepositoryKey(r) <= page.After })
	slices.SortFunc(found, func(a, b *kdumgrv1.Repository) int {
		return cmp.Compare(store.RepositoryKey(a), store.RepositoryKey(b))
	})
	return found[:min(len(found), page.Limit)], nil
}
