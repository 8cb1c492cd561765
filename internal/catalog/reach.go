package catalog

import (
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const stable = "stable"

// listed is a repository that a view reaches.
type listed struct {
	*recordv1.Repository
	// certificates is set for one of OSM's, whose credentials lack their PEM text.
	certificates osmCertificates
}

// reachable returns the view's repositories. Where names are alike the first hides the others: the
// cluster's own, OSM's for it, the global ones, the built-in one.
func (v *View) reachable(ctx context.Context) (all []listed, err error) {
	added := func(cluster kdu.ClusterID) error {
		records, err := v.store.RepositoriesOf(ctx, cluster)
		for _, record := range records {
			all = append(all, listed{Repository: record})
		}
		return err
	}
	if v.Cluster != "" {
		if err := added(v.Cluster); err != nil {
			return nil, err
		}
		osm, err := v.osmRepositories(ctx)
		if kdu.Is(err, kdu.InvalidRepository) {
			v.warn(err.Error())
			v.osmFault = err
		} else if err != nil {
			return nil, err
		}
		all = append(all, osm...)
	}
	if err := added(""); err != nil {
		return nil, err
	}
	address, err := parseRepositoryURL(v.StableURL, nil)
	if err != nil {
		return nil, err
	}
	all = append(all, listed{Repository: recordOf(stable, "", kdumgrv1.RepositoryOrigin_REPOSITORY_ORIGIN_BUILT_IN, address)})
	seen := map[string]bool{}
	return slices.DeleteFunc(all, func(r listed) (hidden bool) {
		hidden, seen[r.GetRepository().GetName()] = seen[r.GetRepository().GetName()], true
		return hidden
	}), nil
}

func (v *View) named(ctx context.Context, name string) (listed, error) {
	all, err := v.reachable(ctx)
	if err != nil {
		return listed{}, err
	}
	var names []string
	for _, r := range all {
		// A list that cannot be read may have one that would hide a global one.
		if r.GetRepository().GetName() == name && (v.osmFault == nil || r.GetRepository().GetClusterId() != "") {
			return r, nil
		}
		names = append(names, r.GetRepository().GetName())
	}
	if v.osmFault != nil {
		return listed{}, v.osmFault
	}
	return listed{}, kdu.Errorf(kdu.RepositoryNotFound, "there is no repository %.140q, only %s: call AddRepository, or use repository_url",
		name, kdu.Enumerate(names, ", "))
}

// addressOf returns where a repository is, for the view to use it.
func (v *View) addressOf(ctx context.Context, r listed) (remote.Address, error) {
	v.private = v.private || r.GetRepository().GetClusterId() != ""
	credentials, err := v.withCertificates(ctx, r)
	if err != nil {
		return remote.Address{}, err
	}
	return parseRepositoryURL(r.GetUrl(), credentials)
}

// authorize gives an address without credentials for its host those of the repository that it lies
// in, the innermost if there are several.
func (v *View) authorize(ctx context.Context, address remote.Address) (remote.Address, error) {
	if address.AtHome() {
		return address, nil
	}
	all, err := v.reachable(ctx)
	if err != nil {
		return address, err
	}
	var innermost listed
	for _, r := range all {
		place, err := parseRepositoryURL(r.GetUrl(), nil)
		if err == nil && r.GetCredentials() != nil && place.Contains(address) && len(r.GetUrl()) > len(innermost.GetUrl()) {
			innermost = r
		}
	}
	if innermost.Repository == nil {
		return address, nil
	}
	home, err := v.addressOf(ctx, innermost)
	if err != nil {
		return address, err
	}
	return parseRepositoryURL(address.URL(), home.Credentials())
}
