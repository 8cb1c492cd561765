package apply

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// applyKnownFields is Client.Apply for an object that may have unknown fields.
//
// The API server refuses to apply an object that does not fit its schema, whatever the field validation, and may quote values.
// applyKnownFields then lets a dry run of a create judge the object, so that warnings and errors are as with client-side apply.
func (a *Applier) applyKnownFields(ctx context.Context, item *Item, desired, live *kube.Object, options kube.WriteOptions,
) (*kube.Object, error) {
	reply, applyErr := a.Client.Apply(ctx, item.Ref, desired, live, options)
	if !kube.IsSchemaMismatch(applyErr) {
		return reply, applyErr
	}
	var unknown []string
	noteUnknown := func(text string) {
		if match := unknownFieldWarning.FindStringSubmatch(text); match != nil {
			unknown = append(unknown, match[1])
		}
	}
	dryRun := kube.WriteOptions{Validation: options.Validation, DryRun: true}
	created, err := a.Client.Create(kube.WithWarnings(ctx, noteUnknown), item.Ref, desired, dryRun)
	if err != nil {
		created = &kube.Object{}
	}
	// An old cluster sends no warnings.
	for _, warning := range a.Client.MissingWarnings(desired, created) {
		noteUnknown(warning)
	}
	if len(unknown) == 0 {
		if apierrors.IsBadRequest(err) || apierrors.IsInvalid(err) && !isAlreadyAllocated(err) {
			return nil, err
		}
		return nil, fmt.Errorf("%w; correct the chart, or set options.apply_method to client-side", applyErr)
	}
	for _, path := range unknown {
		if !slices.Contains(item.warnedFields, path) {
			item.warnedFields = append(item.warnedFields, path)
			a.Warn(fmt.Sprintf("%s: unknown field %q", item, path))
		}
	}
	known := desired.DeepCopy()
	removeFields(known.Object, "", unknown)
	return a.Client.Apply(ctx, item.Ref, known, live, options)
}

// removeFields removes fields by the paths that the API server's warnings have. Those do not escape the dots in a name.
// prefix is the path of the value, with a dot before it.
func removeFields(value any, prefix string, paths []string) {
	switch value := value.(type) {
	case fields:
		for name, inner := range value {
			if path := prefix + "." + name; slices.Contains(paths, path[1:]) {
				delete(value, name)
			} else {
				removeFields(inner, path, paths)
			}
		}
	case []any:
		for i, item := range value {
			removeFields(item, fmt.Sprintf("%s[%d]", prefix, i), paths)
		}
	}
}
