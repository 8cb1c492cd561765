package kube

import (
	"context"
	"encoding/json"
	"net/http"

	"golang.org/x/sync/errgroup"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/client-go/discovery"
)

// entityTags stand for what /api and /apis have answered.
type entityTags struct{ core, others string }

// listing is an answer of the aggregated discovery. It is zero if the cluster gave any other, a
// refusal included: client-go's discovery then finds out what is the matter.
type listing struct {
	unchanged bool
	tag       string
	groups    []apidiscoveryv2.APIGroupDiscovery
}

// listings asks for both at once, and for neither's content if it still has its tag. client-go does neither.
func (c *Client) listings(ctx context.Context, known entityTags) (core, others listing, err error) {
	group, ctx := errgroup.WithContext(ctx)
	ask := func(path, tag string, answer *listing) {
		group.Go(func() error {
			return c.call(ctx, http.MethodGet, func(ctx context.Context, s *session) (err error) {
				*answer, err = s.listing(ctx, path, tag)
				return err
			})
		})
	}
	ask("/api", known.core, &core)
	ask("/apis", known.others, &others)
	err = group.Wait()
	return core, others, err
}

func (s *session) listing(ctx context.Context, path, tag string) (listing, error) {
	ctx, cancel := context.WithTimeout(ctx, writePatience)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.rest.Get().AbsPath(path).URL().String(), nil)
	if err != nil {
		return listing{}, err
	}
	req.Header.Set("Accept", discovery.AcceptV2+","+discovery.AcceptV1)
	if tag != "" {
		req.Header.Set("If-None-Match", tag)
	}
	resp, err := s.http.Do(req)
	if err != nil {
		return listing{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	var list apidiscoveryv2.APIGroupDiscoveryList
	if resp.StatusCode != http.StatusOK || json.NewDecoder(resp.Body).Decode(&list) != nil || list.GroupVersionKind().GroupVersion() != apidiscoveryv2.SchemeGroupVersion {
		return listing{unchanged: resp.StatusCode == http.StatusNotModified && tag != ""}, nil
	}
	return listing{tag: resp.Header.Get("ETag"), groups: list.Items}, nil
}
