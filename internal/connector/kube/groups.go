package kube

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const (
	// groupReadsMaxAge is how long a discovery relies on what an earlier one has read. A restart of the API server with other
	// flags can change the built-in kinds without changing the version.
	groupReadsMaxAge = 5 * time.Minute
	// hungGroupTimeout replaces readTimeout for a group version that has already failed to answer within that time.
	hungGroupTimeout = time.Second
	// maxGroupBytes limits one group version's document. That of the core group has less than 10 KiB.
	maxGroupBytes = kdu.MiB
)

// groupReads is what a discovery group by group passes on to the next.
type groupReads struct {
	// completeAt is when every group version was last asked, with the full timeout.
	completeAt time.Time
	// failures has the group versions that could not be read.
	failures map[schema.GroupVersion]error
}

// groupResult is the outcome of asking for one group version's resources.
type groupResult struct {
	groupVersion schema.GroupVersion
	resources    []metav1.APIResource
	err          error
}

// readEachGroup adds the kinds of the group versions to apis, for a cluster before Kubernetes 1.27. client-go would ask for every group
// version each time, and then for all of them again if one fails. cached may be nil.
func (c *Client) readEachGroup(ctx context.Context, apis *APIs, groupVersions []string, cached *APIs) error {
	apis.groupReads = groupReads{completeAt: time.Now(), failures: map[schema.GroupVersion]error{}}
	if cached != nil && cached.Version == apis.Version && time.Since(cached.groupReads.completeAt) < groupReadsMaxAge {
		apis.groupReads.completeAt = cached.groupReads.completeAt
	} else {
		cached = &APIs{}
	}
	var results []groupResult
	unchanged := map[string]bool{}
	for _, name := range groupVersions {
		groupVersion, err := schema.ParseGroupVersion(name)
		if err != nil {
			return errNotKubernetes
		}
		apis.names[name] = true
		if scheme.Scheme.IsVersionRegistered(groupVersion) && cached.Serves(name) && !cached.DiscoveryFailed(groupVersion.Group) {
			unchanged[name] = true
		} else {
			results = append(results, groupResult{groupVersion: groupVersion})
		}
	}
	apis.copyFrom(cached, unchanged)
	if len(results) == 0 {
		return nil
	}

	// One call covers all the requests, so that a group that hangs does not count as a cluster that is down.
	err := c.call(ctx, http.MethodGet, func(ctx context.Context, s *session) error { return s.readGroups(ctx, results, cached.groupReads) })
	if err != nil {
		return err
	}
	for _, result := range results {
		apis.addResources(result.groupVersion, result.resources)
		if result.err != nil {
			apis.failedGroups[result.groupVersion.Group] = true
			apis.groupReads.failures[result.groupVersion] = result.err
		}
	}
	return nil
}

// copyFrom adds the kinds that other has in the group versions.
func (a *APIs) copyFrom(other *APIs, groupVersions map[string]bool) {
	for name := range other.names {
		if i := strings.LastIndex(name, "/"); i >= 0 && groupVersions[name[:i]] {
			a.names[name] = true
		}
	}
	for _, versions := range other.kinds {
		for _, resource := range versions {
			if groupVersions[resource.GroupVersion().String()] {
				a.add(resource)
			}
		}
	}
}

// readGroups fills in the results concurrently. It fails only if the core group does, if ctx ends, or if the documents are too large.
func (s *session) readGroups(ctx context.Context, results []groupResult, earlier groupReads) error {
	// The transport's timeout does not cover the bodies, and other discoveries wait for this one.
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	var size atomic.Int64
	var reading errgroup.Group
	reading.SetLimit(Concurrency)
	for i := range results {
		result := &results[i]
		reading.Go(func() error {
			if kdu.Bytes(size.Load()) > maxDiscoveryBytes {
				return kdu.Errorf(kdu.ClusterError, "the cluster's API discovery has more than %s", maxDiscoveryBytes)
			}
			hasHung := errors.Is(earlier.failures[result.groupVersion], errNoResponse)
			result.resources, result.err = s.readGroup(ctx, result.groupVersion, hasHung, &size)
			return nil
		})
	}
	if err := reading.Wait(); err != nil {
		return err
	}
	if i := slices.IndexFunc(results, func(r groupResult) bool { return r.groupVersion.Group == "" && r.err != nil }); i >= 0 {
		return results[i].err
	}
	return ctx.Err()
}

// readGroup asks for a group version's resources, and asks again after an error other than a timeout. It adds the bytes read to size.
func (s *session) readGroup(ctx context.Context, groupVersion schema.GroupVersion, hasHung bool, size *atomic.Int64,
) ([]metav1.APIResource, error) {
	if hasHung {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, hungGroupTimeout+time.Duration(s.link.roundTrip.Load()), errNoResponse)
		defer cancel()
	}
	get := func() ([]byte, error) {
		// MaxRetries(1) lets client-go wait for a Retry-After.
		stream, err := s.rest.Get().AbsPath(apiPath(groupVersion)...).MaxRetries(1).Stream(ctx)
		if err != nil {
			return nil, err
		}
		defer func() { _ = stream.Close() }()
		return io.ReadAll(io.LimitReader(stream, int64(maxGroupBytes)))
	}
	body, err := get()
	if err != nil && !errors.Is(err, errNoResponse) {
		body, err = get()
	}
	if errors.Is(context.Cause(ctx), errNoResponse) && err != nil {
		return nil, errNoResponse
	}
	if err != nil {
		return nil, err
	}
	size.Add(int64(len(body)))
	var list metav1.APIResourceList
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, errNotKubernetes
	}
	return list.APIResources, nil
}
