package lifecycle

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/operation"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Child says whose child an operation is. The parent's id is its request id, which counts for
// one instance, so it is one operation however often the parent is resumed.
type Child struct {
	Parent kdu.OperationID
	// Member is set if the parent is a stack's.
	Member *recordv1.Member
}

// submitChild returns the id of a child that is accepted now, or was before. What it was asked to do
// then may differ, as an address may have changed since.
func (s *Service) submitChild(ctx context.Context, child Child, kind kdumgrv1.OperationKind, req changeRequest, check func(context.Context, *operation.Spec) error) (kdu.OperationID, error) {
	op, _, err := s.submit(ctx, kind, req, func(ctx context.Context, spec *operation.Spec) error {
		spec.Parent, spec.Member = child.Parent, child.Member
		return check(ctx, spec)
	})
	if kdu.Is(err, kdu.RequestIDReused) {
		return kdu.AsError(err).OperationID, nil
	}
	return kdu.OperationID(op.GetId()), err
}

// declared makes an upgrade say all that its instance is to be.
func declared(req *kdumgrv1.UpgradeRequest) *kdumgrv1.UpgradeRequest {
	req.InstallIfAbsent, req.ValuesPolicy = true, kdumgrv1.ValuesPolicy_VALUES_POLICY_REPLACE
	return req
}

// ResolveStackApp refuses a stack's app for its content, or for a release that is in its place. It leaves
// the request with a digest for its chart, and texts for its URLs.
func (s *Service) ResolveStackApp(ctx context.Context, member *recordv1.Member, req *kdumgrv1.UpgradeRequest) (warnings []string, err error) {
	f, err := s.find(ctx, req)
	if err != nil {
		return nil, kdu.InField("cluster_id", err)
	}
	if req.GetChart() == nil {
		return nil, errNoChart
	}
	if f.record.GetInstance().GetStack() != member.GetStack() {
		// A cluster that does not answer fails only its own apps, which check this again.
		if release, err := f.cluster.Read(ctx, f.target); err == nil && !release.Absent() {
			return nil, errNotMember(f.target, f.record)
		}
	}
	var spec operation.Spec
	view := s.catalog.For(f.target.Cluster)
	chart, err := findContent(ctx, view, req)
	if err == nil {
		err = keepChart(ctx, view, chart, req.GetChart(), &spec)
	}
	req.GetChart().Source = &kdumgrv1.Chart_Digest{Digest: string(spec.Chart)}
	return spec.Warnings, err
}

func errNotMember(target kdu.Target, record *recordv1.Instance) error {
	owner := "no stack"
	if stack := record.GetInstance().GetStack(); stack != "" {
		owner = "the stack " + stack
	}
	return kdu.FieldErrorf(kdu.NameInUse, "name", "%s already exists, and belongs to %s: uninstall it, or choose another name or namespace", target, owner)
}

// isStranger reports whether a stack's change has yet to begin, and finds a release that is not the stack's.
func (c *change) isStranger() bool {
	return c.member != nil && c.journal.GetChange().GetPhase() < phaseBegin && !c.release.Absent() && c.record.GetInstance().GetStack() != c.member.GetStack()
}

func (c *change) checkMember() error {
	if c.isStranger() {
		return errNotMember(c.target, c.record)
	}
	return nil
}

// SubmitStackApp has the install or upgrade of a stack's app accepted.
func (s *Service) SubmitStackApp(ctx context.Context, child Child, req *kdumgrv1.UpgradeRequest) (kdu.OperationID, error) {
	req.RequestId, req.Async = string(child.Parent), true
	return s.submitChild(ctx, child, kdumgrv1.OperationKind_OPERATION_KIND_UPGRADE, declared(req), s.takingContent(req, s.placeUpgrade(req)))
}

// DryRunStackApp plans what DeployMember would do.
func (s *Service) DryRunStackApp(ctx context.Context, member *recordv1.Member, req *kdumgrv1.UpgradeRequest) (DryRunResult, error) {
	return s.validateUpgrade(ctx, member, declared(req))
}

// SubmitChildUninstall has the uninstall of a child's instance accepted.
func (s *Service) SubmitChildUninstall(ctx context.Context, child Child, target kdu.Target, options *kdumgrv1.Options) (kdu.OperationID, error) {
	req := &kdumgrv1.UninstallRequest{
		ClusterId: string(target.Cluster), Namespace: target.Namespace, Name: target.Name, Options: options, RequestId: string(child.Parent), Async: true,
	}
	return s.submitChild(ctx, child, kdumgrv1.OperationKind_OPERATION_KIND_UNINSTALL, req, func(ctx context.Context, _ *operation.Spec) error {
		_, err := s.store.Cluster(ctx, target.Cluster)
		return err
	})
}

// errUnchanged ends a change before it writes a revision that would change nothing.
var errUnchanged = errors.New("nothing differs")

// sameAsDeployed reports whether a stack's plan has the chart, the values and the post-rendering that are deployed.
func (c *change) sameAsDeployed(plan *connector.Plan) bool {
	wanted, deployed := c.journal.GetChange().GetRecipe(), recipeOf(c.record, c.release.Deployed())
	return c.member != nil && plan.KeepsValues() && wanted.GetChartDigest() == deployed.GetChartDigest() && wanted.GetEnvironment() == deployed.GetEnvironment() &&
		proto.Equal(cmp.Or(wanted.GetPostRender(), &kdumgrv1.PostRender{}), cmp.Or(deployed.GetPostRender(), &kdumgrv1.PostRender{}))
}

// keepDeployed takes the place of an upgrade that would change nothing. Its dependants still need it ready.
func (c *change) keepDeployed(ctx context.Context, plan *connector.Plan) error {
	recipe := c.journal.GetChange().GetRecipe()
	err := plan.PrepareOnly(ctx)
	if err == nil {
		err = c.dropPullSecrets(recipe)(ctx)
	}
	if err == nil {
		err = kdu.FromContextError(ctx, c.release.AwaitDeployed(ctx), "waiting for the objects to be ready")
	}
	if err == nil {
		c.takeUp(c.release.Deployed())
		c.run.Record.GetOperation().Unchanged = true
	}
	return err
}

// onCluster runs a step of a stack's own on a cluster, within the options' timeout.
func (s *Service) onCluster(ctx context.Context, run *operation.Run, id kdu.ClusterID, options *kdumgrv1.Options, doing string, do func(context.Context, *connector.Cluster) error) error {
	ctx, cancel := context.WithTimeout(connector.Persist(ctx, run), kdu.Options{Options: options}.Timeout())
	defer cancel()
	return kdu.FromContextError(ctx, retry.WhileStoreUnavailable(ctx, func(ctx context.Context) error {
		cluster, err := s.connector.Cluster(ctx, id)
		if err != nil {
			return err
		}
		return do(ctx, cluster)
	}), doing)
}

// CreateStackNamespace creates a stack's own namespace, unless it exists.
func (s *Service) CreateStackNamespace(ctx context.Context, run *operation.Run, name, stack string, options *kdumgrv1.Options) error {
	return s.onCluster(ctx, run, run.Target().Cluster, options, "creating the namespace", func(ctx context.Context, cluster *connector.Cluster) error {
		_, err := cluster.EnsureNamespace(ctx, name, stack)
		return err
	})
}

// DeleteStackNamespace deletes a namespace if the stack created it and nothing else uses it.
func (s *Service) DeleteStackNamespace(ctx context.Context, run *operation.Run, place kdu.Target, stack string, options *kdumgrv1.Options) error {
	err := s.onCluster(ctx, run, place.Cluster, options, "deleting the namespace "+place.Namespace, func(ctx context.Context, cluster *connector.Cluster) error {
		return cluster.Namespace(place, run, kdu.Options{Options: options}).DeleteNamespace(ctx, stack, s.namespaceBusy(place))
	})
	if kdu.Is(err, kdu.ClusterNotFound) {
		return nil
	}
	return err
}
