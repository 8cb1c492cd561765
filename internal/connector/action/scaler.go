package action

import (
	"context"
	"encoding/json"
	"slices"

	"google.golang.org/protobuf/proto"
	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/chart/render"
	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/rerender"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// scaler renders a deployed revision with another replica count.
type scaler struct {
	release *Release
	key     values.Path
	base    *storage.Content
	// job renders the base revision's chart and values, with the numbers' types as they were deployed.
	job render.Job
	// deployed has the base revision's objects, and before has the job's with the deployed count. before is nil if that render fails.
	deployed, before []manifest.Document
}

func (p Planner) newScaler(ctx context.Context, base *storage.Revision, archive *kdu.Blob, key values.Path, deployedCount int32, spec Spec,
) (*scaler, error) {
	content := Content{Archive: archive, ValuesPolicy: kdumgrv1.ValuesPolicy_VALUES_POLICY_REUSE}
	previous, err := p.previous(base, content)
	if err != nil {
		return nil, err
	}
	s := &scaler{release: p.release, key: key, job: p.renderJob(upgrade, content, spec, previous)}
	// Helm's rules would round the stored numbers, and move the values into the chart's defaults.
	s.job.Request.M.HelmValues = false
	s.base, err = base.Content()
	if err != nil {
		return nil, err
	}
	s.deployed, err = p.release.state.Documents(base)
	if err != nil {
		return nil, err
	}
	s.job.NumberTypes, err = p.findNumberTypes(ctx, s.job, p.wordsOf(s.base.Manifest, s.base.Hooks), values.WholeNumbers(s.base.Values))
	if err != nil {
		return nil, err
	}
	// Both renders set the count, because setting any value of a subchart changes which of its nulls Helm 4 drops.
	before, err := p.renderWithTypes(ctx, s.jobWithCount(deployedCount), s.job.NumberTypes)
	if kdu.Is(err, kdu.TemplateError) {
		return s, nil
	}
	if err != nil {
		return nil, err
	}
	s.before, err = p.release.state.Parse(manifest.Join(before.Manifest))
	return s, err
}

func (s *scaler) jobWithCount(count int32) render.Job {
	// Nested maps around one number can always be encoded.
	text, _ := json.Marshal(s.key.Tree(count))
	job := s.job
	job.Request.M = proto.CloneOf(job.Request.M)
	job.Request.M.Values = []*kdumgrv1.ValuesLayer{{Source: &kdumgrv1.ValuesLayer_Yaml{Yaml: string(text)}}}
	return job
}

// render returns the deployed objects with the changes that a count makes to them. The hooks and the notes are rendered anew.
func (s *scaler) render(ctx context.Context, count int32) (rendered, error) {
	out, err := s.release.render(ctx, s.jobWithCount(count))
	if err != nil || s.before == nil {
		return out, err
	}
	out.Manifest, err = rerender.KeepDeployed(s.deployed, s.before, out.Manifest)
	return out, err
}

// keepDeployedHooks gives newly rendered hooks what a post-renderer has done to the deployed ones. Only Helm 4 post-renders hooks.
func (p Planner) keepDeployedHooks(ctx context.Context, s *scaler, deployedCount int32, hooks []*helmrelease.Hook) error {
	if s.base.HelmVersion != kdu.Helm4 || slices.Equal(manifest.OfHooks(s.base.Hooks), manifest.OfHooks(hooks)) {
		return nil
	}
	job := s.jobWithCount(deployedCount)
	job.Revision, job.Request.M.IsUpgrade = 1, false
	before, err := p.renderWithTypes(ctx, job, job.NumberTypes)
	if kdu.Is(err, kdu.TemplateError) {
		return nil
	}
	if err != nil {
		return err
	}
	return rerender.KeepDeployedHooks(s.base.Hooks, before.Hooks, hooks)
}

// renderCounts returns the replica counts that the objects would have with a count.
func (s *scaler) renderCounts(ctx context.Context, count int32) (manifest.Counts, error) {
	out, err := s.render(ctx, count)
	if err != nil {
		return nil, err
	}
	documents, err := manifest.ParseAll(out.Manifest)
	if err != nil {
		return nil, err
	}
	return manifest.CountsOf(documents), nil
}
