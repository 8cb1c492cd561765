package catalog

import (
	"context"
	"strings"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (v *View) fromRef(ctx context.Context, spec *kdumgrv1.Chart, wish remote.Wish) (found, error) {
	ref := strings.TrimSpace(spec.GetRef())
	if strings.Contains(ref, "://") {
		return v.fromURL(ctx, spec, wish)
	}
	// As in OSM, only such a reference has a version in it.
	name := ref
	if strings.Count(ref, "/") <= 1 && strings.Count(ref, ":") == 1 {
		var version string
		name, version, _ = strings.Cut(ref, ":")
		if other := spec.GetVersion(); other != "" && other != version {
			return found{}, kdu.FieldErrorf(kdu.InvalidArgument, "chart.version", "is %.80q, and ref has the version %.80q: give only one", other, version)
		}
		var err error
		if wish, err = remote.ParseWish(version, spec.GetDevel()); err != nil {
			return found{}, err
		}
	}
	from, name, err := v.sourceOf(ctx, spec, name)
	if err != nil {
		return found{}, err
	}
	chart, err := v.fromRepository(ctx, from, name, wish)
	chart.reference, chart.picked = ref, true
	return chart, err
}

// sourceOf returns the repository of a reference without a version, and the chart's name there.
func (v *View) sourceOf(ctx context.Context, spec *kdumgrv1.Chart, ref string) (from source, name string, err error) {
	repository, name, qualified := strings.Cut(ref, "/")
	if !qualified {
		name = ref
	}
	switch {
	case strings.Trim(name, ".") == "", strings.ContainsAny(name, "/:"), qualified && !repositoryName.MatchString(repository):
		return source{}, "", kdu.Errorf(kdu.InvalidArgument,
			"is none of repo/name, repo/name:version, a URL and a bare name: for a path in the file store, use store_path")
	case qualified == (spec.GetRepositoryUrl() != ""):
		return source{}, "", kdu.Errorf(kdu.InvalidArgument, "%.140q must be either repo/name, or a bare name with repository_url", ref)
	case qualified:
		if from, err = v.sourceNamed(ctx, repository); err == nil && spec.GetCredentials() != nil {
			from.address, err = parseRepositoryURL(from.address.URL(), spec.GetCredentials())
		}
		return from, name, err
	}
	address, err := parseRepositoryURL(spec.GetRepositoryUrl(), spec.GetCredentials())
	if err != nil {
		return source{}, "", kdu.InField("chart.repository_url", err)
	}
	from, err = v.sourceAt(ctx, address)
	return from, name, err
}

func (v *View) fromURL(ctx context.Context, spec *kdumgrv1.Chart, wish remote.Wish) (found, error) {
	if spec.GetRepositoryUrl() != "" {
		return found{}, kdu.FieldErrorf(kdu.InvalidArgument, "chart.repository_url", "is for a bare name, and ref is a URL")
	}
	address, err := parseRepositoryURL(spec.GetRef(), spec.GetCredentials())
	if err == nil {
		address, err = v.authorize(ctx, address)
	}
	if err != nil {
		return found{}, err
	}
	chart, err := v.fromAddress(ctx, address, wish)
	chart.reference = address.Base()
	return chart, err
}
