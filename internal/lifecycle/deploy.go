package lifecycle

import (
	"context"
	"fmt"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// deploy is the one path by which a revision reaches the cluster. If it fails once the revision is
// written, that is marked failed.
func (c *change) deploy(ctx context.Context, plan *connector.Plan, chart kdu.Digest) error {
	if err := runSteps(ctx, step{"creating the CRDs and the namespace", plan.Prepare}, step{"recording the revision", settling(plan.Begin)}); err != nil {
		return err
	}
	c.touched = true
	c.record.CreatedNamespace = c.record.GetCreatedNamespace() || plan.CreatedNamespace
	revision := plan.Revision()
	c.record.Revisions = append(c.record.Revisions, &recordv1.Revision{Number: revision.Number, SecretUid: revision.UID, ChartDigest: string(chart)})

	err := runSteps(ctx,
		step{"recording the instance", c.saveInstance},
		step{"running the hooks before the objects", plan.RunPreHooks},
		step{"applying the objects", plan.Apply},
		step{"pruning", plan.Prune},
		step{"waiting for the objects", plan.Wait},
		step{"running the hooks after the objects", plan.RunPostHooks},
		step{"marking the revision deployed", settling(plan.Commit)},
	)
	if err != nil {
		return c.fail(ctx, plan, err)
	}
	return nil
}

// fail marks the plan's revision failed, and returns the error to report.
func (c *change) fail(ctx context.Context, plan *connector.Plan, cause error) error {
	err := settling(func(ctx context.Context) error { return plan.Fail(ctx, cause) })(ctx)
	switch {
	case kdu.Is(cause, kdu.ReleaseChanged):
	case kdu.Is(err, kdu.ReleaseChanged):
		return fmt.Errorf("%w, so nothing was undone after this failure: %s", err, cause.Error())
	case err != nil:
		c.release.Warn(err.Error())
	}
	return cause
}
