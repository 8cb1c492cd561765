package kube

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"io"
	"net/http"

	"golang.org/x/sync/errgroup"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/client-go/discovery"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lru"
)

const maxDiscoveryBytes = 64 * kdu.MiB

// sharedAPIs lets clusters whose two discovery documents are the same, as most of a fleet's are, share the memory of their kinds.
var sharedAPIs = lru.New[[2][sha256.Size]byte, APIs](8 * kdu.MiB)

// discoveryETags has the ETags of /api, which describes the core group, and of /apis, which describes the named groups.
type discoveryETags struct{ core, named string }

// aggregatedDocument is a response of aggregated discovery. It is the zero value if the cluster sent anything else,
// even an error status. The caller then falls back to client-go's discovery, which reports the error.
type aggregatedDocument struct {
	notModified bool
	etag        string
	// sum is the hash of the document.
	sum    [sha256.Size]byte
	groups []apidiscoveryv2.APIGroupDiscovery
}

// getAggregated requests /api and /apis concurrently, with If-None-Match. client-go's discovery does neither.
func (c *Client) getAggregated(ctx context.Context, cached discoveryETags) (core, named aggregatedDocument, err error) {
	group, ctx := errgroup.WithContext(ctx)
	get := func(path, etag string, document *aggregatedDocument) {
		group.Go(func() error {
			return c.call(ctx, http.MethodGet, func(ctx context.Context, s *session) (err error) {
				*document, err = s.getAggregated(ctx, path, etag)
				return err
			})
		})
	}
	get("/api", cached.core, &core)
	get("/apis", cached.named, &named)
	err = group.Wait()
	return core, named, err
}

func (s *session) getAggregated(ctx context.Context, path, etag string) (aggregatedDocument, error) {
	// The transport's timeout does not cover the body, and other discoveries wait for this one.
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.rest.Get().AbsPath(path).URL().String(), nil)
	if err != nil {
		return aggregatedDocument{}, err
	}
	req.Header.Set("Accept", discovery.AcceptV2+","+discovery.AcceptV1)
	if etag != "" {
		req.Header.Set("If-None-Match", etag)
	}
	resp, err := s.http.Do(req)
	if err != nil {
		return aggregatedDocument{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return aggregatedDocument{notModified: resp.StatusCode == http.StatusNotModified && etag != ""}, nil
	}
	var list apidiscoveryv2.APIGroupDiscoveryList
	body, err := io.ReadAll(io.LimitReader(resp.Body, int64(maxDiscoveryBytes)))
	decoded := err == nil && json.Unmarshal(body, &list) == nil
	if !decoded || list.GroupVersionKind().GroupVersion() != apidiscoveryv2.SchemeGroupVersion {
		return aggregatedDocument{}, nil
	}
	return aggregatedDocument{etag: resp.Header.Get("ETag"), sum: sha256.Sum256(body), groups: list.Items}, nil
}
