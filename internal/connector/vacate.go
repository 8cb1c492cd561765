package connector

import (
	"context"
	"fmt"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/cluster"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// DeleteNamespace deletes the namespace of a release that is gone, or warns why it stays. busy is asked
// last, and says what else has begun to use it.
func (r *Release) DeleteNamespace(ctx context.Context, busy func(context.Context) (string, error)) error {
	n, err := findNamespace(ctx, r.client, r.target.Namespace)
	if err != nil || n.live == nil && !n.hidden {
		return err
	}
	if n.hidden || n.live.GetDeletionTimestamp() == nil {
		why, err := r.whyNeeded(ctx, n)
		if why == "" && err == nil {
			why, err = busy(ctx)
		}
		if kdu.Is(err, kdu.ClusterForbidden) {
			why, err = err.Error(), nil
		}
		if why != "" {
			r.Warn(fmt.Sprintf("the namespace %s stays: %s", n.ref.Name, why))
		}
		if why != "" || err != nil {
			return err
		}
	}
	item := &apply.Item{Object: manifest.Object{Ref: n.ref, Document: manifest.Document{Body: n.live}}, Live: n.live}
	if err := r.Say("deleting the namespace"); err != nil {
		return err
	}
	if err := r.applier.Delete(ctx, []*apply.Item{item}); err != nil || r.options.GetSkipWait() {
		return err
	}
	return r.applier.Wait(ctx, health.Gone, item)
}

// whyNeeded looks for what a release has in the namespace: its records, or objects of the usual kinds,
// which may also be those of one that is recorded elsewhere, or that were kept on purpose.
func (r *Release) whyNeeded(ctx context.Context, n *namespace) (string, error) {
	switch {
	case n.hidden:
		return "the credentials may not read it", nil
	case n.live.GetAnnotations()[createdAnnotation] == "":
		return "kdumgr did not create it", nil
	}
	for _, resource := range []cluster.Resource{
		cluster.Secrets, cluster.ConfigMaps, cluster.Services, cluster.Claims, cluster.Deployments, cluster.StatefulSets, cluster.DaemonSets,
	} {
		list, err := r.client.ListMetadata(ctx, cluster.Query{Resource: resource, Namespace: n.ref.Name})
		if err != nil {
			return "", err
		}
		for _, object := range list.Objects {
			ref, owner := cluster.Ref{Resource: resource, Name: object.GetName()}, apply.OwnerOf(object)
			switch {
			case object.GetDeletionTimestamp() != nil:
			case ref.Is(cluster.Secrets) && object.GetLabels()["owner"] == "helm":
				return fmt.Sprintf("the release %q is in it", object.GetLabels()["name"]), nil
			case owner != apply.Owner{} && owner != r.owner():
				return fmt.Sprintf("%s in it belongs to the release %q in namespace %q", ref, owner.Name, owner.Namespace), nil
			case object.GetAnnotations()[resourcePolicy] != "":
				return fmt.Sprintf("%s in it has the annotation %s", ref, resourcePolicy), nil
			}
		}
	}
	return "", nil
}
