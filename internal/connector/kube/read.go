package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Concurrency is how many requests one operation makes at a time.
const Concurrency = 48

// Object is a Kubernetes object of any kind.
type Object = unstructured.Unstructured

// Reader reads objects, from the cluster or from a cache.
type Reader interface {
	// Get returns an object, or nil if it is absent.
	Get(context.Context, Ref) (*Object, error)
	List(context.Context, Query) (List, error)
}

// List is the result of a query.
type List struct {
	// Raw is the list as the API server sent it, with its metadata. It may be nil in a list from a cache.
	Raw     *unstructured.UnstructuredList
	Objects []*Object
	// Size is the size of the response.
	Size kdu.Bytes
}

// ErrTooLarge means that a list has more objects or bytes than its caller allows.
var ErrTooLarge = errors.New("the list is too large")

func newList(raw *unstructured.UnstructuredList, size kdu.Bytes) List {
	list := List{Raw: raw, Size: size}
	for i := range raw.Items {
		list.Objects = append(list.Objects, &raw.Items[i])
	}
	return list
}

// listWhole is List for a query with limits. It returns ErrTooLarge instead of a first page.
func (c *Client) listWhole(ctx context.Context, q Query) (List, error) {
	list, err := c.List(ctx, q)
	if err == nil && q.maxItems != 0 && list.Raw.GetContinue() != "" {
		return List{}, ErrTooLarge
	}
	return list, err
}

// Get returns an object, or nil if it is absent.
func (c *Client) Get(ctx context.Context, ref Ref) (*Object, error) {
	object, err := c.do(ctx, http.MethodGet, ref, func(*rest.Request) {})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("read %s: %w", ref, err)
	}
	return object, nil
}

// List returns the objects that a query selects.
func (c *Client) List(ctx context.Context, q Query) (List, error) {
	return c.list(ctx, q, "application/json", io.Discard)
}

// ListMetadata is like List, but the API server may send only the objects' metadata.
func (c *Client) ListMetadata(ctx context.Context, q Query) (List, error) {
	return c.list(ctx, q, acceptMetadataList, io.Discard)
}

const acceptMetadataList = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"

// list also writes the response to observer.
func (c *Client) list(ctx context.Context, q Query, accept string, observer io.Writer) (List, error) {
	maxBytes := cmp.Or(q.maxBytes, math.MaxInt64-1)
	var body []byte
	err := c.call(ctx, http.MethodGet, func(ctx context.Context, s *session) error {
		if q.mayBeSlow() {
			ctx = withProbe(ctx, s.probeURL(q))
		}
		stream, err := s.listRequest(q).SetHeader("Accept", accept).Stream(ctx)
		if err != nil {
			return err
		}
		defer func() { _ = stream.Close() }()
		body, err = io.ReadAll(io.TeeReader(io.LimitReader(stream, int64(maxBytes)+1), observer))
		return err
	})
	if err != nil {
		return List{}, err
	}
	if kdu.Bytes(len(body)) > maxBytes {
		return List{}, ErrTooLarge
	}
	// UnstructuredList.UnmarshalJSON would parse the body three times.
	response, err := decode(body)
	if err != nil {
		return List{}, err
	}
	whole, err := response.ToList()
	if err != nil {
		return List{}, errNotKubernetes
	}
	list := newList(whole, kdu.Bytes(len(body)))
	for _, item := range list.Objects {
		if item.GetKind() == "" {
			item.SetGroupVersionKind(q.Resource.GroupVersionKind)
		}
	}
	return list, nil
}

// do sends a request about one object, and decodes the response. configure is called for each attempt.
func (c *Client) do(ctx context.Context, method string, ref Ref, configure func(*rest.Request)) (*Object, error) {
	var body []byte
	err := c.call(ctx, method, func(ctx context.Context, s *session) error {
		req := s.request(method, ref)
		configure(req)
		result := req.Do(ctx)
		// Unlike Raw's error, Error has the API server's Status.
		body, _ = result.Raw()
		return result.Error()
	})
	if err != nil {
		return nil, err
	}
	return decode(body)
}

func decode(body []byte) (*Object, error) {
	object := &Object{}
	if err := object.UnmarshalJSON(body); err != nil {
		return nil, errNotKubernetes
	}
	return object, nil
}
