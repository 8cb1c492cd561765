package status

import (
	"context"
	"slices"
	"sync"

	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
)

// liveState is a release's objects in the cluster at one moment.
type liveState struct {
	release *release.State
	// reader is the source of the objects, and of the pods and events that explain them.
	reader kube.Reader
	// items are the desired objects, and those that a failed revision has left in the cluster.
	items []*apply.Item
	// desired has the objects that should be in the cluster, as the manifest has them.
	desired map[kube.ID]manifest.Object
	// unserved are the desired objects whose kind the cluster no longer serves.
	unserved []manifest.Document
	// unknownVersion is whether a desired object has an API version that discovery does not list.
	unknownVersion bool
}

// desiredRevision returns the revision whose objects should be in the cluster. That is the newest,
// unless it failed and an earlier one is still deployed.
func desiredRevision(history *storage.History) *storage.Revision {
	if deployed := history.Deployed(); deployed != nil && history.Newest().Status() == helmrelease.StatusFailed {
		return deployed
	}
	return history.Newest()
}

// getLiveState reads the objects of a release that exists. With an error, it returns what it has read so far.
func getLiveState(ctx context.Context, s *release.State, reader kube.Reader) (liveState, error) {
	live := liveState{release: s, reader: reader, desired: map[kube.ID]manifest.Object{}}
	if !s.Installed() {
		return live, nil
	}
	documents, err := s.Documents(desiredRevision(s.Storage))
	if err != nil {
		return live, err
	}
	objects, unserved, err := manifest.ResolveStored(documents, s.APIs, s.Target.Namespace)
	if err != nil {
		return live, err
	}
	live.unserved = unserved
	live.unknownVersion = slices.ContainsFunc(documents, func(document manifest.Document) bool {
		_, served := s.APIs.Find(document.Body.GroupVersionKind())
		return !served
	})
	for _, object := range objects {
		live.desired[object.ID()] = object
	}

	live.items, err = s.Items(s.Storage.SinceLastDeployed())
	if err != nil {
		return live, err
	}
	if batch, ok := reader.(*kube.Batch); ok {
		for _, item := range live.items {
			batch.Expect(item.Resource, item.Namespace)
		}
		wait := prefetchPods(ctx, batch, objects)
		defer wait()
	}
	err = apply.ReadIgnoringForbidden(ctx, reader, live.items)
	live.items = slices.DeleteFunc(live.items, func(item *apply.Item) bool {
		_, desired := live.desired[item.ID()]
		return item.Live == nil && !desired
	})
	return live, err
}

// suggestsStaleAPIs reports whether an object may seem to be missing only because the cluster's APIs
// have changed since discovery.
func (l liveState) suggestsStaleAPIs() bool {
	return l.unknownVersion || slices.ContainsFunc(l.items, func(item *apply.Item) bool { return item.Live == nil })
}

// prefetchPods starts to list the workloads' pods by the selectors in the manifest, which are nearly
// always the live ones. That saves a round trip.
func prefetchPods(ctx context.Context, batch *kube.Batch, objects []manifest.Object) (wait func()) {
	var queries []kube.Query
	for _, object := range objects {
		if query, ok := health.PodQuery(health.ObjectState{Ref: object.Ref, Object: object.Body}); ok {
			batch.Expect(query.Resource, query.Namespace)
			queries = append(queries, query)
		}
	}
	var lists sync.WaitGroup
	for _, query := range queries {
		// The batch keeps the answer, or the error, for the caller that needs it.
		lists.Go(func() { _, _ = batch.List(ctx, query) })
	}
	return lists.Wait
}
