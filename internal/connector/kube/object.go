package kube

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/rest"

	"github.com/kdumgr/kdumgr/internal/retry"
)

// fieldManager is Helm's: Helm 4 moves a release to server-side apply cleanly only from that one.
const fieldManager = "helm"

// Concurrency is how many requests one operation makes at a time.
const Concurrency = 48

// MaxConflictRetries is how often a write is tried again after a conflict. A controller may update a
// workload's status many times a second.
const MaxConflictRetries = 20

// Object is a Kubernetes object of any kind.
type Object = unstructured.Unstructured

// FieldValidation is what the API server does about a field that it does not know.
type FieldValidation string

// The validations.
const (
	ValidationWarn   FieldValidation = metav1.FieldValidationWarn
	ValidationStrict FieldValidation = metav1.FieldValidationStrict
)

func (s *session) request(method string, ref Ref) *rest.Request {
	root := []string{"/apis", ref.Resource.Group, ref.Resource.Version}
	if ref.Resource.Group == "" {
		root[0] = "/api"
	}
	req := s.rest.Verb(method).AbsPath(root...).MaxRetries(0).
		NamespaceIfScoped(ref.Namespace, ref.Namespace != "").Resource(ref.Resource.Plural)
	if ref.Name != "" {
		req.Name(ref.Name)
	}
	return req
}

// exchange sends one request and returns the body of its answer.
func (c *Client) exchange(ctx context.Context, method string, ref Ref, shape func(*rest.Request) *rest.Request) (body []byte, err error) {
	err = c.call(ctx, method, func(ctx context.Context, s *session) error {
		result := shape(s.request(method, ref)).Do(ctx)
		body, _ = result.Raw()
		return result.Error()
	})
	return body, err
}

func decode(body []byte, err error) (*Object, error) {
	if err != nil {
		return nil, err
	}
	object := &Object{}
	if err := object.UnmarshalJSON(body); err != nil {
		return nil, errNotKubernetes
	}
	return object, nil
}

// Reader is a Client, or a copy of what one sees.
type Reader interface {
	Get(context.Context, Ref) (*Object, error)
	List(context.Context, Query) (List, error)
}

// Get returns an object, or nil if it is absent.
func (c *Client) Get(ctx context.Context, ref Ref) (*Object, error) {
	object, err := decode(c.exchange(ctx, http.MethodGet, ref, func(r *rest.Request) *rest.Request { return r }))
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("read %s: %w", ref, err)
	}
	return object, nil
}

func (q Query) shape(r *rest.Request) *rest.Request {
	if q.Labels != "" {
		r.Param("labelSelector", q.Labels)
	}
	if q.Fields != "" {
		r.Param("fieldSelector", q.Fields)
	}
	if q.limit != 0 {
		r.Param("limit", strconv.Itoa(q.limit))
	}
	return r
}

// List is the answer to a query.
type List struct {
	Whole   *unstructured.UnstructuredList
	Objects []*Object
}

// List returns the objects that a query selects.
func (c *Client) List(ctx context.Context, q Query) (List, error) {
	return c.list(ctx, q, "application/json")
}

// ListMetadata is List for when the objects' metadata is enough.
func (c *Client) ListMetadata(ctx context.Context, q Query) (List, error) {
	return c.list(ctx, q, "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json")
}

func (c *Client) list(ctx context.Context, q Query, accept string) (List, error) {
	var body []byte
	err := c.call(ctx, http.MethodGet, func(ctx context.Context, s *session) error {
		stream, err := q.shape(s.request(http.MethodGet, Ref{Resource: q.Resource, Namespace: q.Namespace})).SetHeader("Accept", accept).Stream(ctx)
		if err != nil {
			return err
		}
		defer func() { _ = stream.Close() }()
		// What is cut short does not decode.
		body, err = io.ReadAll(io.LimitReader(stream, int64(cmp.Or(q.size, math.MaxInt64))))
		return err
	})
	// A list's own UnmarshalJSON would parse the text three times.
	answer, err := decode(body, err)
	if err != nil {
		return List{}, err
	}
	var list List
	if list.Whole, err = answer.ToList(); err != nil {
		return List{}, errNotKubernetes
	}
	for i := range list.Whole.Items {
		item := &list.Whole.Items[i]
		if item.GetKind() == "" {
			item.SetGroupVersionKind(q.Resource.GroupVersionKind)
		}
		list.Objects = append(list.Objects, item)
	}
	return list, nil
}

// WriteOptions are the options of a create, an update or a patch.
type WriteOptions struct {
	// Validation is ValidationWarn unless it is set.
	Validation FieldValidation
	// DryRun makes the API server check the write, and store nothing.
	DryRun bool
	// MetadataOnly lets the API server answer with only the object's metadata.
	MetadataOnly bool
}

func (c *Client) write(ctx context.Context, method string, ref Ref, contentType string, body []byte, options WriteOptions) (*Object, error) {
	return decode(c.exchange(ctx, method, ref, func(r *rest.Request) *rest.Request {
		if options.DryRun {
			r.Param("dryRun", metav1.DryRunAll)
		}
		if options.MetadataOnly {
			r.SetHeader("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json")
		}
		r.Param("fieldManager", fieldManager).Param("fieldValidation", string(cmp.Or(options.Validation, ValidationWarn)))
		return r.SetHeader("Content-Type", contentType).Body(body)
	}))
}

// Create creates an object, under its own name or a generated one.
func (c *Client) Create(ctx context.Context, ref Ref, object *Object, options WriteOptions) (*Object, error) {
	body, err := json.Marshal(object.Object)
	if err != nil {
		return nil, err
	}
	ref.Name = ""
	return c.write(ctx, http.MethodPost, ref, "application/json", body, options)
}

// Update replaces an object, if it is still at the resource version that it carries.
func (c *Client) Update(ctx context.Context, ref Ref, object *Object, options WriteOptions) (*Object, error) {
	body, err := json.Marshal(object.Object)
	if err != nil {
		return nil, err
	}
	return c.write(ctx, http.MethodPut, ref, "application/json", body, options)
}

// Patch patches an object.
func (c *Client) Patch(ctx context.Context, ref Ref, kind types.PatchType, patch []byte, options WriteOptions) (*Object, error) {
	return c.write(ctx, http.MethodPatch, ref, string(kind), patch, options)
}

// Delete deletes the object with the UID, and leaves its dependants to the garbage collector. It
// returns the object if it lingers, and nil if it is gone or another has taken its name.
func (c *Client) Delete(ctx context.Context, ref Ref, uid types.UID) (*Object, error) {
	for failures := 1; ; failures++ {
		answer, err := c.deleteIf(ctx, ref, metav1.Preconditions{UID: &uid})
		switch {
		case apierrors.IsNotFound(err), err == nil && answer.GetDeletionTimestamp() == nil:
			return nil, nil
		case err == nil:
			return answer, nil
		case !apierrors.IsConflict(err) || failures == MaxConflictRetries:
			return nil, fmt.Errorf("delete %s: %w", ref, err)
		}
		if live, err := c.Get(ctx, ref); err != nil || live == nil || live.GetUID() != uid {
			return nil, err
		}
		retry.Sleep(ctx, retry.Backoff(failures))
	}
}

// DeleteUnchanged deletes an object if it is still as it was read, and else returns a conflict.
func (c *Client) DeleteUnchanged(ctx context.Context, ref Ref, read *Object) error {
	_, err := c.deleteIf(ctx, ref, metav1.Preconditions{UID: new(read.GetUID()), ResourceVersion: new(read.GetResourceVersion())})
	return err
}

func (c *Client) deleteIf(ctx context.Context, ref Ref, conditions metav1.Preconditions) (*Object, error) {
	options, err := json.Marshal(metav1.DeleteOptions{Preconditions: &conditions, PropagationPolicy: new(metav1.DeletePropagationBackground)})
	if err != nil {
		return nil, err
	}
	return decode(c.exchange(ctx, http.MethodDelete, ref, func(r *rest.Request) *rest.Request {
		return r.SetHeader("Content-Type", "application/json").Body(options)
	}))
}
