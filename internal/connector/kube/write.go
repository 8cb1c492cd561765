package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/rest"

	"github.com/kdumgr/kdumgr/internal/retry"
)

// FieldManager is the name that Helm uses. Helm 4 can move a release to server-side apply without conflicts
// only if this manager owns its fields.
const FieldManager = "helm"

// MaxConflictRetries is how often a write is tried if it keeps conflicting. It is high because a controller
// may update a workload's status many times a second.
const MaxConflictRetries = 20

// FieldValidation is what the API server does about a field that it does not know.
type FieldValidation string

// The API server warns of an unknown field, or refuses the write.
const (
	ValidationWarn   FieldValidation = metav1.FieldValidationWarn
	ValidationStrict FieldValidation = metav1.FieldValidationStrict
)

// WriteOptions are the options of a create, an update or a patch.
type WriteOptions struct {
	// Validation defaults to ValidationWarn.
	Validation FieldValidation
	// DryRun makes the API server check the write, and store nothing.
	DryRun bool
	// MetadataOnly lets the API server answer with only the object's metadata.
	MetadataOnly bool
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

// Update replaces an object. It returns a conflict if the live object has another resource version.
func (c *Client) Update(ctx context.Context, ref Ref, object *Object, options WriteOptions) (*Object, error) {
	body, err := json.Marshal(object.Object)
	if err != nil {
		return nil, err
	}
	return c.write(ctx, http.MethodPut, ref, "application/json", body, options)
}

// Patch patches an object.
func (c *Client) Patch(ctx context.Context, ref Ref, patchType types.PatchType, patch []byte, options WriteOptions) (*Object, error) {
	return c.write(ctx, http.MethodPatch, ref, string(patchType), patch, options)
}

// absentVersion is a resource version that no object has. An apply that carries it can create an object, but not change one.
const absentVersion = "1"

var quotas = Resource{Plural: "resourcequotas"}

// Apply sends an object as a server-side apply that takes over other managers' fields. live is the object as it was read, or nil
// if it was absent. If that is no longer so, Apply returns a conflict.
func (c *Client) Apply(ctx context.Context, ref Ref, object, live *Object, options WriteOptions) (*Object, error) {
	conditional := object.DeepCopy()
	conditional.SetResourceVersion(absentVersion)
	if live != nil {
		// Without the UID, the apply would create an object that has been deleted.
		conditional.SetUID(live.GetUID())
		conditional.SetResourceVersion(live.GetResourceVersion())
	}
	body, err := json.Marshal(conditional.Object)
	if err != nil {
		return nil, err
	}
	// Like any create, an apply can conflict over something else than its object, such as a quota that other clients are using.
	isOtherConflict := func(err error) bool {
		status, answered := errors.AsType[*apierrors.StatusError](err)
		if !answered || !apierrors.IsConflict(err) || isAbout(status.Status(), ref.Resource) {
			return false
		}
		return live == nil || isAbout(status.Status(), quotas)
	}
	var reply *Object
	err = retry.While(ctx, isOtherConflict, func(ctx context.Context) (err error) {
		reply, err = c.Patch(ctx, ref, types.ApplyYAMLPatchType, body, options)
		return err
	})
	return reply, err
}

func (c *Client) write(ctx context.Context, method string, ref Ref, contentType string, body []byte, opts WriteOptions) (*Object, error) {
	if opts.DryRun {
		if err := c.checkDryRun(); err != nil {
			return nil, err
		}
	}
	return c.do(ctx, method, ref, func(req *rest.Request) {
		if opts.DryRun {
			req.Param("dryRun", metav1.DryRunAll)
		}
		if contentType == string(types.ApplyYAMLPatchType) {
			req.Param("force", "true")
		}
		if opts.MetadataOnly {
			req.SetHeader("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json")
		}
		req.Param("fieldManager", FieldManager).Param("fieldValidation", string(cmp.Or(opts.Validation, ValidationWarn)))
		req.SetHeader("Content-Type", contentType).Body(body)
	})
}

// Delete deletes the object with the UID, and leaves its dependents to the garbage collector. It returns the
// object if it is still terminating, and nil if it is gone or another object has taken its name.
func (c *Client) Delete(ctx context.Context, ref Ref, uid types.UID) (*Object, error) {
	backoff := retry.NewBackoff()
	for attempt := 1; ; attempt++ {
		response, err := c.deleteIf(ctx, ref, metav1.Preconditions{UID: &uid})
		switch {
		case apierrors.IsNotFound(err):
			return nil, nil
		case apierrors.IsConflict(err) && attempt < MaxConflictRetries:
			// Either another object has the name now, or the delete raced with an update.
			live, err := c.Get(ctx, ref)
			if err != nil {
				return nil, err
			}
			if live == nil || live.GetUID() != uid {
				return nil, nil
			}
			retry.Sleep(ctx, backoff.NextBackOff())
		case err != nil:
			return nil, fmt.Errorf("delete %s: %w", ref, err)
		case response.GetDeletionTimestamp() == nil:
			return nil, nil
		default:
			return response, nil
		}
	}
}

// DeleteUnchanged deletes an object. It returns a conflict if the object has changed since it was read.
func (c *Client) DeleteUnchanged(ctx context.Context, ref Ref, read *Object) error {
	_, err := c.deleteIf(ctx, ref, metav1.Preconditions{UID: new(read.GetUID()), ResourceVersion: new(read.GetResourceVersion())})
	return err
}

func (c *Client) deleteIf(ctx context.Context, ref Ref, conditions metav1.Preconditions) (*Object, error) {
	options, err := json.Marshal(metav1.DeleteOptions{Preconditions: &conditions, PropagationPolicy: new(metav1.DeletePropagationBackground)})
	if err != nil {
		return nil, err
	}
	return c.do(ctx, http.MethodDelete, ref, func(req *rest.Request) { req.SetHeader("Content-Type", "application/json").Body(options) })
}
