package status

import (
	"context"
	"encoding/json"
	"slices"

	"golang.org/x/sync/errgroup"
	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const maxEvents = 200

// describe builds the response for a live state.
func describe(ctx context.Context, live liveState, req Request) (*kdumgrv1.StatusResponse, error) {
	s := live.release
	status := &kdumgrv1.StatusResponse{}
	if err := addHealth(ctx, status, live); err != nil {
		return nil, err
	}
	if err := addNewestRevision(status, s); err != nil {
		return nil, err
	}
	if !req.GetRevealSecrets() {
		if err := s.AddSecrets(ctx, live.reader, s.Storage.Newest()); err != nil {
			return nil, err
		}
		status.Notes = s.Masker.Text(status.Notes)
		status.Instance.Description = s.Masker.Text(status.Instance.Description)
		s.MaskResources(status.Resources)
		for _, event := range status.Events {
			event.Message = s.Masker.Text(event.Message)
		}
	}
	if req.GetCheckDrift() {
		drift, err := findDrift(ctx, live, req.GetRevealSecrets())
		if err != nil {
			return nil, err
		}
		status.Drift = drift
	}
	if req.GetIncludeManifest() {
		objects, err := manifestAsJSON(s, req.GetRevealSecrets())
		if err != nil {
			return nil, err
		}
		status.Manifest = objects
	}
	return status, nil
}

// addHealth fills in the resources, their Services, pods and events, and whether the release is ready.
func addHealth(ctx context.Context, status *kdumgrv1.StatusResponse, live liveState) error {
	status.Resources = make([]*kdumgrv1.Resource, len(live.items))
	pods := make([][]*kdumgrv1.Pod, len(live.items))
	events := make([][]*kdumgrv1.Event, len(live.items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(kube.Concurrency)
	for i, item := range live.items {
		if item.ForbiddenErr != nil {
			status.Resources[i] = resultOf(item, health.FindNothing).Resource(item.Ref)
			continue
		}
		if item.Is(kube.Services) && item.Live != nil {
			status.Services = append(status.Services, health.DescribeService(item.Live))
		}
		group.Go(func() error {
			lister := health.Lister{Reader: live.reader}
			find := lister.Finder(ctx)
			result := resultOf(item, find)
			status.Resources[i] = result.Resource(item.Ref)
			if !result.Ready() {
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
	status.Pods = slices.Concat(pods...)
	status.Events = slices.Concat(events...)
	status.Events = status.Events[:min(len(status.Events), maxEvents)]
	status.Resources = append(status.Resources, unservedResources(live)...)
	status.Ready = isReady(live.release.Storage, status.Resources)
	return nil
}

func resultOf(item *apply.Item, find health.Finder) health.Result {
	if item.ForbiddenErr != nil {
		return health.Unknown(item.ForbiddenErr)
	}
	return health.Ready(item.State(), find)
}

func unservedResources(live liveState) (resources []*kdumgrv1.Resource) {
	for _, document := range live.unserved {
		resources = append(resources, health.Missing("the cluster no longer serves its kind").Resource(document.UnresolvedRef()))
	}
	return resources
}

// isReady reports whether a revision is deployed, no change is under way, and every resource is ready.
func isReady(history *storage.History, resources []*kdumgrv1.Resource) bool {
	newest := history.Newest().Status()
	if history.Deployed() == nil || newest != helmrelease.StatusDeployed && newest != helmrelease.StatusFailed {
		return false
	}
	return !slices.ContainsFunc(resources, func(r *kdumgrv1.Resource) bool { return r.Health != kdumgrv1.Health_HEALTH_READY })
}

// addNewestRevision fills in the instance, the notes and the hooks.
func addNewestRevision(status *kdumgrv1.StatusResponse, s *release.State) error {
	newest := s.Storage.Newest()
	content, err := newest.Content()
	if err != nil {
		return err
	}
	status.Instance = s.Describe(newest, content)
	status.Notes = content.Info.Notes
	for _, hook := range content.Hooks {
		described := &kdumgrv1.Hook{
			Kind: hook.Kind, Name: hook.Name, Weight: int32(hook.Weight), Phase: hook.LastRun.Phase.String(),
			StartTime: kube.Timestamp(hook.LastRun.StartedAt.Time), EndTime: kube.Timestamp(hook.LastRun.CompletedAt.Time),
		}
		for _, event := range hook.Events {
			described.Events = append(described.Events, event.String())
		}
		status.Hooks = append(status.Hooks, described)
	}
	return nil
}

// manifestAsJSON returns each object of the newest revision as JSON.
func manifestAsJSON(s *release.State, revealSecrets bool) ([]string, error) {
	documents, err := s.Documents(s.Storage.Newest())
	if err != nil {
		return nil, err
	}
	var texts []string
	for _, document := range documents {
		body := document.Body
		if !revealSecrets {
			body = s.Masker.Object(body)
		}
		text, err := json.Marshal(body.Object)
		if err != nil {
			return nil, err
		}
		texts = append(texts, string(text))
	}
	return texts, nil
}
