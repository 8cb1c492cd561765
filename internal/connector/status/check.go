package status

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Check observes a release with as few requests as it can. It reads the pods of a ready workload only withPods, and downloads
// the release Secrets only if they have changed. It returns InstanceNotFound if the release does not exist.
func Check(ctx context.Context, c release.Cluster, target kdu.Target, withPods bool) (Observation, error) {
	cached, err := c.CachedForCheck(ctx, target)
	if err != nil {
		return Observation{}, err
	}
	var observation Observation
	use := func(ctx context.Context, live liveState) error {
		resources, err := evaluate(ctx, live)
		if err != nil {
			return err
		}
		observation, err = observer{live: live, resources: resources, withPods: withPods}.observe(ctx)
		return err
	}
	err = reading{cached: cached, keep: (*release.State).KeepForChecks, withPods: withPods, use: use}.run(ctx, c, target)
	return observation, err
}

// evaluate returns the resources of a status.
func evaluate(ctx context.Context, live liveState) ([]*kdumgrv1.Resource, error) {
	var resources []*kdumgrv1.Resource
	lister := health.Lister{Reader: live.reader}
	find := lister.Finder(ctx)
	for _, item := range live.items {
		resources = append(resources, resultOf(item, find).Resource(item.Ref))
	}
	return append(resources, unservedResources(live)...), lister.Err
}
