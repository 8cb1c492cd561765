package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/catalog"
	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lifecycle"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	maxDescriptionBytes = 1024
	// maxSpecBytes keeps a spec, with its values as JSON, within a MongoDB document.
	maxSpecBytes = 8 * kdu.MiB
)

func checkDescription(description string) error {
	if len(description) > maxDescriptionBytes {
		return kdu.FieldErrorf(kdu.InvalidArgument, "description", "has %d bytes, and the limit is %d", len(description), maxDescriptionBytes)
	}
	return nil
}

// checkApply fills in a request's defaults, and refuses all that is wrong with it without a download.
func (s *Service) checkApply(c call, req *kdumgrv1.ApplyFleetRequest) error {
	req.ReleaseName = cmp.Or(req.GetReleaseName(), req.GetName())
	switch options := req.GetOptions(); {
	case len(req.GetClusters()) == 0 && s.Directory.Policy != nil:
		return kdu.FieldErrorf(kdu.InvalidArgument, "clusters",
			`is required on a server with a policy: list the cluster ids that the fleet may select, such as "edge-*"`)
	case req.GetChart() == nil:
		return kdu.FieldErrorf(kdu.InvalidArgument, "chart", "is required")
	case options.GetSkipWait():
		return kdu.FieldErrorf(kdu.InvalidArgument, "options.skip_wait", "cannot be used in a fleet, whose waves go on only once sites are ready")
	case options.GetKeepOnFailure():
		return kdu.FieldErrorf(kdu.InvalidArgument, "options.keep_on_failure", "cannot be used in a fleet, where a failed change undoes itself")
	case len(req.GetClusters()) == 0:
		req.Clusters = []string{"*"}
	}
	for _, err := range []error{
		kdu.CheckNameIn("release_name", req.GetReleaseName()), kdu.CheckNamespace(req.GetNamespace()),
		checkDescription(req.GetDescription()), lifecycle.CheckContent(upgradeOf(req, "", nil)),
	} {
		if err != nil {
			return err
		}
	}
	if _, err := rollout.Compile(req); err != nil {
		return err
	}
	// A pattern is covered by a grant that matches it as if it were an id, since only a * matches a *.
	return c.caller.RequireRole(c.role, kdu.ConvertStrings[kdu.ClusterID](req.GetClusters())...)
}

// resolve downloads a request's values and its chart. The result's spec has only what makes up a revision.
func resolve(ctx context.Context, scope *catalog.Scope, c call, req *kdumgrv1.ApplyFleetRequest) (rollout.Applied, *kdu.Blob, error) {
	if err := resolveValues(ctx, scope, req); err != nil {
		return rollout.Applied{}, nil, err
	}
	chart, err := scope.Chart(ctx, req.GetChart())
	if err == nil {
		err = chart.CheckInstallable()
	}
	if err != nil {
		return rollout.Applied{}, nil, err
	}
	req.Chart = &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Digest{Digest: string(chart.Archive.Digest)}}
	content := proto.CloneOf(req)
	content.Description, content.RequestId, content.ExpectedRevision = "", "", 0
	content.Prune, content.ValidateOnly, content.RevealSecrets = false, false, false
	spec, err := rollout.Compile(content)
	if err != nil {
		return rollout.Applied{}, nil, err
	}
	key, err := uuid.NewV7()
	name, version := chart.NameAndVersion()
	return rollout.Applied{
		Spec: spec, SpecKey: key.String(), Caller: c.caller.Identity(), ExpectedRevision: req.GetExpectedRevision(), Prune: req.GetPrune(),
		Revision: &kdumgrv1.FleetRevision{
			Description: req.GetDescription(), ChartName: name, ChartVersion: version, ChartDigest: string(chart.Archive.Digest),
		},
	}, chart.Archive, err
}

func resolveValues(ctx context.Context, scope *catalog.Scope, req *kdumgrv1.ApplyFleetRequest) error {
	if err := scope.ResolveValues(ctx, req.GetValues()); err != nil {
		return err
	}
	size := proto.Size(&kdumgrv1.ApplyFleetRequest{Values: req.GetValues(), PostRender: req.GetPostRender()})
	if kdu.Bytes(size) > maxSpecBytes {
		return kdu.FieldErrorf(kdu.LimitExceeded, "values", "together with post_render, they are larger than the limit of %s", maxSpecBytes)
	}
	for i, override := range req.GetOverrides() {
		if err := scope.ResolveValues(ctx, override.GetValues()); err != nil {
			return kdu.InParentField(fmt.Sprintf("overrides[%d]", i), err)
		}
		if size += proto.Size(override); kdu.Bytes(size) > maxSpecBytes {
			return kdu.FieldErrorf(kdu.LimitExceeded, "overrides", "together with the values, they are larger than the limit of %s", maxSpecBytes)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(req.GetLabelValues())) {
		err := scope.ResolveValues(ctx, []*kdumgrv1.ValuesLayer{rollout.LabelLayer(key, "text")})
		if kdu.Is(err, kdu.InvalidValues) || kdu.Is(err, kdu.InvalidArgument) {
			return kdu.FieldErrorf(kdu.InvalidArgument, "label_values", `invalid key %.80q: use the path of a value, such as "n3.address"`, key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// upgradeOf returns the request that brings one site to a fleet's content. It has no chart.
func upgradeOf(req *kdumgrv1.ApplyFleetRequest, id kdu.ClusterID, layers []*kdumgrv1.ValuesLayer) *kdumgrv1.UpgradeRequest {
	return &kdumgrv1.UpgradeRequest{
		ClusterId: string(id), Name: req.GetReleaseName(), Values: layers,
		Options: req.GetOptions(), PostRender: req.GetPostRender(), RegistryCredentials: req.GetRegistryCredentials(),
	}
}

// siteOf returns a fleet's instance on one cluster. record may be nil.
func siteOf(req *kdumgrv1.ApplyFleetRequest, id kdu.ClusterID, record *recordv1.Site) lifecycle.Site {
	return lifecycle.Site{
		Member: &recordv1.Member{Fleet: req.GetName()},
		Target: kdu.Target{Cluster: id, Namespace: cmp.Or(record.GetNamespace(), req.GetNamespace()), Name: req.GetReleaseName()},
	}
}
