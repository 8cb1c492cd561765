package lifecycle

import (
	"context"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Uninstall removes an instance. One that is certainly absent counts as removed.
func (s *Service) Uninstall(ctx context.Context, req *kdumgrv1.UninstallRequest) (*kdumgrv1.UninstallResponse, error) {
	if err := optionsOf(req).Check(); err != nil {
		return nil, err
	}
	target, cluster, err := s.locate(ctx, req)
	if kdu.Is(err, kdu.InstanceNotFound) {
		err = checkAbsent(ctx, cluster, target)
		target.Namespace = cluster.DefaultNamespace()
	}
	if err != nil {
		return nil, err
	}
	done, err := s.submit(ctx, kdumgrv1.OperationKind_OPERATION_KIND_UNINSTALL, target, req, "")
	if err != nil {
		return nil, err
	}
	return &kdumgrv1.UninstallResponse{Operation: done.GetOperation(), Instance: done.GetInstance()}, nil
}

// checkAbsent makes sure that a name with no record and no namespace is not another tool's release,
// as far as the credentials can see.
func checkAbsent(ctx context.Context, cluster *connector.Cluster, target kdu.Target) error {
	namespaces, err := cluster.NamespacesWith(ctx, target.Name)
	if err == nil && len(namespaces) > 0 {
		return errWhichNamespace(target, namespaces)
	}
	return err
}

func (s *Service) uninstall(ctx context.Context, run *operation.Run) error {
	return s.change(ctx, run, &kdumgrv1.UninstallRequest{}, func(ctx context.Context, c *change) error {
		last := instanceAt(run.Target(), kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLED)
		if !c.release.Exists() {
			run.Warn("there was no " + run.Target().String())
		} else {
			removal, err := c.release.PlanRemoval(ctx)
			if err != nil {
				return timedOut(err, "planning the uninstall")
			}
			last = removal.Instance()
			decorate(last, c.record, removal.Revision())
			if err := c.remove(ctx, removal, removal.RunPreHooks, removal.RunPostHooks); err != nil {
				return err
			}
		}
		run.Record.Result = &recordv1.Operation_Instance{Instance: last}
		return nil
	})
}

// remove takes a release out of the cluster. If that fails its record stays, and says why.
func (c *change) remove(ctx context.Context, removal *connector.Removal, preHooks, postHooks action) error {
	c.touched = true
	err := runSteps(ctx,
		step{"marking the release", removal.Begin},
		step{"running the pre-delete hooks", preHooks},
		step{"deleting the objects", removal.Delete},
		step{"waiting for the objects to go", removal.Wait},
		step{"running the post-delete hooks", postHooks},
		step{"deleting the release's records", settling(removal.Purge)},
	)
	if err != nil && !kdu.Is(err, kdu.ReleaseChanged) {
		if unrecorded := settling(func(ctx context.Context) error { return removal.Fail(ctx, err) })(ctx); unrecorded != nil {
			c.release.Warn(unrecorded.Error())
		}
	}
	return err
}
