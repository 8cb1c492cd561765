package status

import (
	"context"
	"slices"
	"sync"
	"time"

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
// withPods reads the pods at the same time.
func getLiveState(ctx context.Context, s *release.State, reader kube.MergingReader, withPods bool) (liveState, error) {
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
	// The selectors in the manifest are nearly always the live ones, so the pods need not wait for the workloads.
	var related []kube.Query
	for _, object := range objects {
		related = append(related, health.WorkloadQueries(health.ObjectState{Ref: object.Ref, Object: object.Body})...)
	}
	reader.Expect(append(apply.Queries(live.items), related...)...)
	if batch, ok := reader.(*kube.Batch); ok && withPods {
		wait := prefetch(ctx, batch, related, expectsUnreadyPods(s))
		defer wait()
	}
	err = apply.ReadIgnoringForbidden(ctx, reader, live.items)
	// A Job gets its selector from the API server.
	related = nil
	for _, item := range live.items {
		related = append(related, health.WorkloadQueries(item.State())...)
	}
	reader.Expect(related...)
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

// startupTime is how long after a deployment its pods are assumed to be starting still.
const startupTime = 10 * time.Minute

// expectsUnreadyPods reports whether to read what explains unready pods before it is known that there are any. On a far cluster
// that saves two round trips.
func expectsUnreadyPods(s *release.State) bool {
	content, err := s.Storage.Newest().Content()
	return err == nil && s.Client.IsFar() && time.Since(content.Info.LastDeployed.Time) < startupTime
}

// prefetch starts to list the workloads' pods and, withExplanations, their ReplicaSets and the events of their namespaces.
func prefetch(ctx context.Context, batch *kube.Batch, queries []kube.Query, withExplanations bool) (wait func()) {
	var lists sync.WaitGroup
	// The batch keeps the answer, or the error, for the caller that needs it.
	start := func(q kube.Query) { lists.Go(func() { _, _ = batch.List(ctx, q) }) }
	for _, q := range queries {
		if q.Resource == kube.Pods || withExplanations {
			start(q)
		}
		if q.Resource == kube.Pods && withExplanations {
			start(health.EventQuery(q.Namespace, ""))
		}
	}
	return lists.Wait
}
