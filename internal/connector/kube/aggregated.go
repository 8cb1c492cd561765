package kube

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"io"
	"net/http"

	"golang.org/x/sync/errgroup"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lru"
)

const (
	maxDiscoveryBytes = 64 * kdu.MiB
	// maxQuotedBytes is how much of a failed response's body an error has.
	maxQuotedBytes = 512
)

// sharedAPIs lets clusters whose two discovery documents are the same, as most of a fleet's are, share the memory of their kinds.
var sharedAPIs = lru.New[[2][sha256.Size]byte, APIs](8 * kdu.MiB)

// discoveryETags has the ETags of /api, which describes the core group, and of /apis, which describes the named groups.
type discoveryETags struct{ core, named string }

// rootDocument is the content of /api or /apis.
type rootDocument struct {
	notModified bool
	etag        string
	// sum is the hash of the document.
	sum [sha256.Size]byte
	// groups is set if the cluster has aggregated discovery. Otherwise groupVersions is, and the kinds of each have yet to be read.
	groups        []apidiscoveryv2.APIGroupDiscovery
	groupVersions []string
}

// acceptAggregated includes the beta version of Kubernetes 1.27 to 1.29, which client-go no longer asks for. Its fields are the same.
const acceptAggregated = discovery.AcceptV2 + ",application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList," +
	discovery.AcceptV1

// getRoots requests /api and /apis concurrently, with If-None-Match. client-go's discovery does neither.
// Either both documents are notModified, or neither is. cached may be nil.
func (c *Client) getRoots(ctx context.Context, cached *APIs) (core, named rootDocument, err error) {
	var etags discoveryETags
	if cached != nil {
		etags = cached.etags
	}
	group, groupCtx := errgroup.WithContext(ctx)
	get := func(path, etag string, document *rootDocument) {
		group.Go(func() error {
			return c.call(groupCtx, http.MethodGet, func(ctx context.Context, s *session) (err error) {
				*document, err = s.getRoot(ctx, path, etag)
				return err
			})
		})
	}
	get("/api", etags.core, &core)
	get("/apis", etags.named, &named)
	err = group.Wait()
	if err == nil && core.notModified != named.notModified {
		// The cached APIs cannot be split into the two documents, so download both.
		return c.getRoots(ctx, nil)
	}
	return core, named, err
}

func (s *session) getRoot(ctx context.Context, path, etag string) (rootDocument, error) {
	// The transport's timeout does not cover the body, and other discoveries wait for this one.
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.rest.Get().AbsPath(path).URL().String(), nil)
	if err != nil {
		return rootDocument{}, err
	}
	req.Header.Set("Accept", acceptAggregated)
	if etag != "" {
		req.Header.Set("If-None-Match", etag)
	}
	resp, err := s.http.Do(req)
	if err != nil {
		return rootDocument{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(resp.Body, int64(maxDiscoveryBytes)))
	switch {
	case err != nil:
		return rootDocument{}, err
	case resp.StatusCode == http.StatusNotModified && etag != "":
		return rootDocument{notModified: true}, nil
	case resp.StatusCode != http.StatusOK:
		return rootDocument{}, apierrors.NewGenericServerResponse(resp.StatusCode, http.MethodGet, schema.GroupResource{}, "",
			kdu.Shorten(string(body), maxQuotedBytes), 0, false)
	}
	return decodeRoot(body, resp.Header.Get("ETag"))
}

func decodeRoot(body []byte, etag string) (rootDocument, error) {
	// These are the fields of an APIGroupDiscoveryList, of APIVersions and of an APIGroupList.
	var decoded struct {
		Items    []apidiscoveryv2.APIGroupDiscovery
		Versions []string
		Groups   []metav1.APIGroup
	}
	if err := json.Unmarshal(body, &decoded); err != nil {
		return rootDocument{}, errNotKubernetes
	}
	document := rootDocument{etag: etag, sum: sha256.Sum256(body), groups: decoded.Items, groupVersions: decoded.Versions}
	for _, group := range decoded.Groups {
		for _, served := range group.Versions {
			document.groupVersions = append(document.groupVersions, served.GroupVersion)
		}
	}
	return document, nil
}
