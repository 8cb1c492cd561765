package kube

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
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
	return c.list(ctx, q, "application/json")
}

// ListMetadata is like List, but the API server may send only the objects' metadata.
func (c *Client) ListMetadata(ctx context.Context, q Query) (List, error) {
	return c.list(ctx, q, "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json")
}

func (c *Client) list(ctx context.Context, q Query, accept string) (List, error) {
	var body []byte
	err := c.call(ctx, http.MethodGet, func(ctx context.Context, s *session) error {
		stream, err := s.listRequest(q).SetHeader("Accept", accept).Stream(ctx)
		if err != nil {
			return err
		}
		defer func() { _ = stream.Close() }()
		// A response that is cut at maxBytes fails to decode below.
		body, err = io.ReadAll(io.LimitReader(stream, int64(cmp.Or(q.maxBytes, math.MaxInt64))))
		return err
	})
	if err != nil {
		return List{}, err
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
	list := List{Raw: whole}
	for i := range whole.Items {
		item := &whole.Items[i]
		if item.GetKind() == "" {
			item.SetGroupVersionKind(q.Resource.GroupVersionKind)
		}
		list.Objects = append(list.Objects, item)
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
