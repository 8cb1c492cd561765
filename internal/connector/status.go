package connector

import (
	"context"
	"encoding/json"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const maxEvents = 200

// StatusRequest says what a status is to have.
type StatusRequest interface {
	GetIncludeManifest() bool
	GetCheckDrift() bool
	GetRevealSecrets() bool
}

// Status reads a release and its objects. It also returns which revision is the newest.
func (c *Cluster) Status(ctx context.Context, target kdu.Target, req StatusRequest) (*kdumgrv1.StatusResponse, RevisionID, error) {
	if status, newest, err := c.statusAsRemembered(ctx, target, req); status != nil || err != nil {
		return status, newest, err
	}
	known := c.client.CachedAPIs()
	r, err := c.open(ctx, target, known)
	if err != nil {
		return nil, RevisionID{}, err
	}
	if !r.Exists() {
		return nil, RevisionID{}, r.errAbsent()
	}
	r.remember()
	status, err := r.readStatus(ctx, req, known != nil)
	return status, idOf(r.history.Newest()), err
}

// readStatus reads the objects of the release's history. oldAPIs is whether its APIs are from an earlier call.
func (r *Release) readStatus(ctx context.Context, req StatusRequest, oldAPIs bool) (*kdumgrv1.StatusResponse, error) {
	seen, err := r.look(ctx, r.client.NewBatch())
	absent := seen.inexact || slices.ContainsFunc(seen.items, func(item *apply.Item) bool { return item.Live == nil })
	if oldAPIs && (absent || kdu.Is(err, kdu.ClusterError)) {
		// What the cluster serves may have changed since it was last asked.
		if err = r.rediscover(ctx); err == nil {
			seen, err = r.look(ctx, r.client.NewBatch())
		}
	}
	if err != nil {
		return nil, err
	}
	return r.status(ctx, seen, req)
}

// sighting is a release's objects at one moment.
type sighting struct {
	reader kube.Reader
	// items are those that should be in the cluster, and those that a failed revision left there.
	items []*apply.Item
	// due has the ones that should be there, as they should be.
	due map[kube.ID]manifest.Object
	// unserved are those whose kind the cluster no longer has.
	unserved []manifest.Document
	// inexact is whether any is not known to be served at its own API version.
	inexact bool
}

func (r *Release) look(ctx context.Context, reader kube.Reader) (sighting, error) {
	seen, due := sighting{reader: reader, due: map[kube.ID]manifest.Object{}}, r.history.Newest()
	if due.Status() == release.StatusUninstalled {
		return seen, nil
	}
	if deployed := r.history.Deployed(); deployed != nil && due.Status() == release.StatusFailed {
		due = deployed
	}
	documents, err := r.documents(due)
	if err != nil {
		return seen, err
	}
	var objects []manifest.Object
	if objects, seen.unserved, err = manifest.ResolveStored(documents, r.apis, r.target.Namespace); err != nil {
		return seen, err
	}
	seen.inexact = slices.ContainsFunc(documents, func(document manifest.Document) bool {
		_, served := r.apis.Find(document.Body.GroupVersionKind())
		return !served
	})
	for _, object := range objects {
		seen.due[object.ID()] = object
	}
	if seen.items, err = r.recorded(r.history.SinceLastDeployed()); err != nil {
		return seen, err
	}
	if batch, ok := reader.(*kube.Batch); ok {
		for _, item := range seen.items {
			batch.Expect(item.Resource, item.Namespace)
		}
		defer listPodsAhead(ctx, batch, objects)()
	}
	err = apply.ReadIgnoringForbidden(ctx, reader, seen.items)
	seen.items = slices.DeleteFunc(seen.items, func(item *apply.Item) bool { return item.Live == nil && seen.due[item.ID()].Body == nil })
	return seen, err
}

// listPodsAhead asks for the workloads' pods by the selectors in the manifest, which are nearly always
// the live ones. What it returns waits for the answers.
func listPodsAhead(ctx context.Context, batch *kube.Batch, objects []manifest.Object) (wait func()) {
	var queries []kube.Query
	for _, object := range objects {
		if query, ok := health.PodQuery(health.ObjectState{Ref: object.Ref, Object: object.Body}); ok {
			batch.Expect(query.Resource, query.Namespace)
			queries = append(queries, query)
		}
	}
	var lists sync.WaitGroup
	for _, query := range queries {
		// The batch keeps a fault for whoever needs the answer.
		lists.Go(func() { _, _ = batch.List(ctx, query) })
	}
	return lists.Wait
}

func (r *Release) status(ctx context.Context, seen sighting, req StatusRequest) (*kdumgrv1.StatusResponse, error) {
	status := &kdumgrv1.StatusResponse{}
	if err := r.judge(ctx, seen, status); err != nil {
		return nil, err
	}
	if err := r.quote(status); err != nil {
		return nil, err
	}
	if !req.GetRevealSecrets() {
		if err := r.learnSecrets(ctx, seen.reader, r.history.Newest()); err != nil {
			return nil, err
		}
		status.Notes, status.Instance.Description = r.masker.Text(status.Notes), r.masker.Text(status.Instance.Description)
		r.maskResources(status.Resources)
		for _, event := range status.Events {
			event.Message = r.masker.Text(event.Message)
		}
	}
	var err error
	if req.GetCheckDrift() {
		status.Drift, err = r.drift(ctx, seen, req.GetRevealSecrets())
	}
	if err == nil && req.GetIncludeManifest() {
		status.Manifest, err = r.manifest(req.GetRevealSecrets())
	}
	return status, err
}

// judge fills in the resources, what belongs to them, and whether all is ready.
func (r *Release) judge(ctx context.Context, seen sighting, status *kdumgrv1.StatusResponse) error {
	status.Resources = make([]*kdumgrv1.Resource, len(seen.items))
	pods, events := make([][]*kdumgrv1.Pod, len(seen.items)), make([][]*kdumgrv1.Event, len(seen.items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(kube.Concurrency)
	for i, item := range seen.items {
		if item.ForbiddenErr != nil {
			status.Resources[i] = health.Unknown(item.ForbiddenErr).Resource(item.Ref)
			continue
		}
		if item.Is(kube.Services) && item.Live != nil {
			status.Services = append(status.Services, health.DescribeService(item.Live))
		}
		group.Go(func() error {
			lister := health.Lister{Reader: seen.reader}
			find := lister.Finder(ctx)
			verdict := health.Ready(item.State(), find)
			if status.Resources[i] = verdict.Resource(item.Ref); !verdict.Ready() {
				events[i] = health.WarningEvents(item.State(), find)
			}
			for _, pod := range health.Pods(item.State(), find) {
				pods[i] = append(pods[i], health.DescribePod(pod, item.Resource.Kind+"/"+item.Name))
			}
			return lister.Err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	status.Pods, status.Events = slices.Concat(pods...), slices.Concat(events...)
	status.Events = status.Events[:min(len(status.Events), maxEvents)]
	for _, document := range seen.unserved {
		status.Resources = append(status.Resources, health.Missing("the cluster no longer serves its kind").Resource(document.UnresolvedRef()))
	}
	newest := r.history.Newest().Status()
	status.Ready = r.history.Deployed() != nil && (newest == release.StatusDeployed || newest == release.StatusFailed) &&
		!slices.ContainsFunc(status.Resources, func(resource *kdumgrv1.Resource) bool { return resource.Health != kdumgrv1.Health_HEALTH_READY })
	return nil
}

// quote fills in what the newest revision's record says.
func (r *Release) quote(status *kdumgrv1.StatusResponse) error {
	newest := r.history.Newest()
	content, err := newest.Content()
	if err != nil {
		return err
	}
	status.Instance, status.Notes = r.describe(newest, content), content.Info.Notes
	for _, hook := range content.Hooks {
		described := &kdumgrv1.Hook{
			Kind: hook.Kind, Name: hook.Name, Weight: int32(hook.Weight), Phase: hook.LastRun.Phase.String(),
			StartTime: timestamp(hook.LastRun.StartedAt.Time), EndTime: timestamp(hook.LastRun.CompletedAt.Time),
		}
		for _, event := range hook.Events {
			described.Events = append(described.Events, event.String())
		}
		status.Hooks = append(status.Hooks, described)
	}
	return nil
}

// manifest returns the newest revision's objects as JSON.
func (r *Release) manifest(reveal bool) (texts []string, err error) {
	documents, err := r.documents(r.history.Newest())
	for _, document := range documents {
		body := document.Body
		if !reveal {
			body = r.masker.Object(body)
		}
		text, err := json.Marshal(body.Object)
		if err != nil {
			return nil, err
		}
		texts = append(texts, string(text))
	}
	return texts, err
}
