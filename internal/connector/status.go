package connector

import (
	"context"
	"encoding/json"
	"slices"

	"golang.org/x/sync/errgroup"
	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/cluster"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Status reads a release and its objects. It also returns which revision is the newest.
func (c *Cluster) Status(ctx context.Context, target kdu.Target, req *kdumgrv1.StatusRequest) (*kdumgrv1.StatusResponse, RevisionID, error) {
	known := c.client.KnownAPIs()
	r, err := c.open(ctx, target, known)
	if err != nil {
		return nil, RevisionID{}, err
	}
	if !r.Exists() {
		return nil, RevisionID{}, r.errAbsent()
	}
	items, unserved, err := r.readObjects(ctx)
	absent := len(unserved) > 0 || slices.ContainsFunc(items, func(item *apply.Item) bool { return item.Live == nil })
	if known != nil && (absent || kdu.Is(err, kdu.ClusterError)) {
		// What the cluster serves may have changed since it was last asked.
		if err = r.rediscover(ctx); err == nil {
			items, unserved, err = r.readObjects(ctx)
		}
	}
	if err != nil {
		return nil, RevisionID{}, err
	}

	status := &kdumgrv1.StatusResponse{}
	if err := r.judge(ctx, items, unserved, status); err != nil {
		return nil, RevisionID{}, err
	}
	return status, idOf(r.history.Newest()), r.quote(ctx, req, status)
}

// readObjects returns the objects that should be in the cluster, and those that a failed revision
// left there. unserved are the ones whose kind the cluster no longer has.
func (r *Release) readObjects(ctx context.Context) (items []*apply.Item, unserved []manifest.Document, err error) {
	due := r.history.Newest()
	if due.Status() == release.StatusUninstalled {
		return nil, nil, nil
	}
	if deployed := r.history.Deployed(); deployed != nil && due.Status() == release.StatusFailed {
		due = deployed
	}
	documents, err := r.documents(due)
	if err != nil {
		return nil, nil, err
	}
	objects, unserved, err := manifest.BindRecorded(documents, r.apis, r.target.Namespace)
	if err != nil {
		return nil, nil, err
	}
	isDue := make(map[cluster.ID]bool, len(objects))
	for _, object := range objects {
		isDue[object.ID()] = true
	}
	if items, err = r.recorded(r.history.InForce()); err != nil {
		return nil, nil, err
	}
	if err := apply.Read(ctx, r.client, items); err != nil {
		return nil, nil, err
	}
	return slices.DeleteFunc(items, func(item *apply.Item) bool { return item.Live == nil && !isDue[item.ID()] }), unserved, nil
}

// judge fills in the resources, their pods, and whether all is ready.
func (r *Release) judge(ctx context.Context, items []*apply.Item, unserved []manifest.Document, status *kdumgrv1.StatusResponse) error {
	status.Resources = make([]*kdumgrv1.Resource, len(items))
	pods := make([][]*kdumgrv1.Pod, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cluster.Concurrency)
	for i, item := range items {
		group.Go(func() error {
			lister := health.Lister{Client: r.client}
			find := lister.Finder(ctx)
			status.Resources[i] = health.Ready(item.Subject(), find).Resource(item.Ref)
			for _, pod := range health.Pods(item.Subject(), find) {
				pods[i] = append(pods[i], health.DescribePod(pod, item.Resource.Kind+"/"+item.Name))
			}
			return lister.Err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	status.Pods = slices.Concat(pods...)
	for _, document := range unserved {
		status.Resources = append(status.Resources, health.Missing("the cluster no longer serves its kind").Resource(document.Unbound()))
	}
	newest := r.history.Newest().Status()
	status.Ready = r.history.Deployed() != nil && (newest == release.StatusDeployed || newest == release.StatusFailed) &&
		!slices.ContainsFunc(status.Resources, func(resource *kdumgrv1.Resource) bool { return resource.Health != kdumgrv1.Health_HEALTH_READY })
	return nil
}

// quote fills in what the newest revision's record says, and masks all text unless asked not to.
func (r *Release) quote(ctx context.Context, req *kdumgrv1.StatusRequest, status *kdumgrv1.StatusResponse) error {
	newest := r.history.Newest()
	documents, err := r.documents(newest)
	if err != nil {
		return err
	}
	content, err := newest.Content()
	if err != nil {
		return err
	}
	status.Instance, status.Notes = r.describe(newest, content), content.Info.Notes
	if !req.GetRevealSecrets() {
		for _, ref := range newest.LookedUp() {
			secret, err := r.client.Get(ctx, ref)
			if err != nil && !kdu.Is(err, kdu.ClusterForbidden) {
				return err
			}
			if secret != nil {
				r.masker.Learn([]manifest.Document{{Body: secret}})
			}
		}
		status.Notes, status.Instance.Description = r.masker.Text(status.Notes), r.masker.Text(status.Instance.Description)
		for _, resource := range status.Resources {
			resource.Message = r.masker.Text(resource.Message)
		}
	}
	if !req.GetIncludeManifest() {
		return nil
	}
	for _, document := range documents {
		body := document.Body
		if !req.GetRevealSecrets() {
			body = r.masker.Object(body)
		}
		text, err := json.Marshal(body.Object)
		if err != nil {
			return err
		}
		status.Manifest = append(status.Manifest, string(text))
	}
	return nil
}
