package kube

import (
	"context"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/kdumgr/kdumgr/internal/retry"
)

// Observer is told what a query selects.
type Observer interface {
	// Listed gives all the objects: first, and again whenever the watch was lost.
	Listed(objects []*Object)
	// Changed gives an object that was added or changed, or its last state if it is gone.
	Changed(object *Object, gone bool)
	// Failed says why the objects cannot be listed for now.
	Failed(err error)
}

// ListAndWatch lists and watches until ctx ends. It uses plain lists, because streamed ones hang on
// clusters with an old etcd. Credentials that may list but not watch get a list each second.
func (c *Client) ListAndWatch(ctx context.Context, q Query, observer Observer) {
	// The observer is to hear of faults, and this loop outlasts them anyway.
	c = c.WithRetry(nil)
	for {
		list, err := c.List(ctx, q)
		if ctx.Err() != nil {
			return
		}
		next := time.Now().Add(time.Second)
		if err != nil {
			observer.Failed(err)
		} else {
			observer.Listed(list.Objects)
			c.watch(ctx, q, list.Whole.GetResourceVersion(), observer)
		}
		if !retry.Sleep(ctx, time.Until(next)) {
			return
		}
	}
}

// watch returns when the watch ends, for whatever reason: the next list shows a lasting fault.
func (c *Client) watch(ctx context.Context, q Query, resourceVersion string, observer Observer) {
	var stream watch.Interface
	err := c.call(ctx, http.MethodGet, func(ctx context.Context, s *session) (err error) {
		req := q.shape(s.request(http.MethodGet, Ref{Resource: q.Resource, Namespace: q.Namespace}))
		stream, err = req.Param("watch", "true").Param("resourceVersion", resourceVersion).Watch(ctx)
		return err
	})
	if err != nil {
		return
	}
	defer stream.Stop()
	for event := range stream.ResultChan() {
		object, ok := event.Object.(*Object)
		if !ok || event.Type == watch.Error {
			return
		}
		observer.Changed(object, event.Type == watch.Deleted)
	}
}
