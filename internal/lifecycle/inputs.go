package lifecycle

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// revisionInputs is what a revision was made from and Helm does not store: the chart's archive, the
// post-rendering and the pull Secrets. The instance's record keeps them for later scales and rollbacks.
// The stored format calls them a recipe.
type revisionInputs = recordv1.Recipe

// maxRecordBytes keeps an instance's record, even with a long history, well within a MongoDB document.
const maxRecordBytes = 6 << 20

func idOf(revision *recordv1.Revision) connector.RevisionID {
	return connector.RevisionID{Number: revision.GetNumber(), UID: revision.GetSecretUid()}
}

// recordedRevision returns the record's entry for a revision, or nil.
func recordedRevision(record *recordv1.Instance, id connector.RevisionID) *recordv1.Revision {
	if i := slices.IndexFunc(record.GetRevisions(), func(r *recordv1.Revision) bool { return idOf(r) == id }); i >= 0 {
		return record.GetRevisions()[i]
	}
	return nil
}

// inputsOf returns a revision's inputs. A revision that `helm` wrote has no archive, and takes the other
// inputs from the last revision before it that kdumgr wrote.
func inputsOf(record *recordv1.Instance, id connector.RevisionID) *revisionInputs {
	for _, revision := range slices.Backward(record.GetRevisions()) {
		inputs := revision.GetRecipe()
		if idOf(revision) == id {
			return inputs
		}
		if revision.GetNumber() < id.Number {
			return &revisionInputs{PostRender: inputs.GetPostRender(), RegistryCredentials: inputs.GetRegistryCredentials()}
		}
	}
	return &revisionInputs{}
}

// withOverrides returns a copy of base in which each argument that is not empty replaces base's own.
func withOverrides(base *revisionInputs, chart kdu.Digest, postRender *kdumgrv1.PostRender, credentials []*kdumgrv1.RegistryCredential,
) *revisionInputs {
	if len(credentials) == 0 {
		credentials = base.GetRegistryCredentials()
	}
	return &revisionInputs{
		ChartDigest:         cmp.Or(string(chart), base.GetChartDigest()),
		PostRender:          cmp.Or(postRender, base.GetPostRender()),
		RegistryCredentials: credentials,
		Environment:         base.GetEnvironment(),
	}
}

// updateInputs adds the inputs of the journal's revisions to the record, and removes the inputs of
// revisions that the cluster no longer has. If the record is too large, the oldest inputs go too.
func updateInputs(record *recordv1.Instance, journal *recordv1.Journal, inCluster []connector.RevisionID) {
	revisions := record.GetRevisions()
	for _, pass := range []*recordv1.Pass{journal.GetChange(), journal.GetUndo()} {
		if pass.GetRecipe() == nil {
			continue
		}
		written := &recordv1.Revision{Number: pass.GetRevision(), SecretUid: pass.GetSecretUid(), Recipe: pass.GetRecipe()}
		written.Caller = recordedRevision(&recordv1.Instance{Revisions: revisions}, idOf(written)).GetCaller()
		revisions = slices.DeleteFunc(revisions, func(r *recordv1.Revision) bool { return idOf(r) == idOf(written) })
		revisions = append(revisions, written)
	}
	slices.SortFunc(revisions, func(a, b *recordv1.Revision) int { return cmp.Compare(a.GetNumber(), b.GetNumber()) })
	record.Revisions = slices.DeleteFunc(revisions, func(r *recordv1.Revision) bool { return !slices.Contains(inCluster, idOf(r)) })
	for proto.Size(record) > maxRecordBytes && len(record.GetRevisions()) > 2 {
		record.Revisions = record.Revisions[1:]
	}
}

// chooseContent returns the chart and the values that a request asks for, and puts the new revision's inputs
// into the journal, where spec finds them. Inputs that the request leaves out are taken from base.
func (c *change) chooseContent(ctx context.Context, req contentRequest, base *revisionInputs) (connector.Content, error) {
	if c.member != nil {
		// A stack's request is complete, so nothing is inherited.
		base = &revisionInputs{Environment: c.member.GetEnvironment()}
	}
	p := c.forward()
	p.Recipe = withOverrides(base, c.chart, req.GetPostRender(), req.GetRegistryCredentials())
	archive, err := c.chartArchive(ctx, p.GetRecipe())
	if err != nil {
		return connector.Content{}, err
	}
	return connector.Content{
		Archive: archive, Values: req.GetValues(), NamespaceLabels: req.GetNamespaceLabels(), Stack: c.member.GetStack(),
		Rendered: req.GetRendered(), RenderOnly: req.GetRenderOnly(),
	}, nil
}

// chartArchive returns the chart of the change's new revision, or nil if the inputs have none.
func (c *change) chartArchive(ctx context.Context, inputs *revisionInputs) (*kdu.Blob, error) {
	if c.archive != nil {
		return c.archive, nil
	}
	var archive *kdu.Blob
	err := c.retryStore(ctx, func(ctx context.Context) (err error) {
		archive, err = c.service.chartArchive(ctx, inputs)
		return err
	})
	return archive, err
}

// chartArchive finds the inputs' chart in the file store. It returns nil if they have none.
func (s *Service) chartArchive(ctx context.Context, inputs *revisionInputs) (*kdu.Blob, error) {
	if inputs.GetChartDigest() == "" {
		return nil, nil
	}
	return s.files.Chart(ctx, kdu.Digest(inputs.GetChartDigest()))
}

func sameRegistryCredentials(a, b *revisionInputs) bool {
	equal := func(a, b *kdumgrv1.RegistryCredential) bool { return proto.Equal(a, b) }
	return slices.EqualFunc(a.GetRegistryCredentials(), b.GetRegistryCredentials(), equal)
}

func (c *change) hadOtherPullSecrets(current *revisionInputs) bool {
	all := []*revisionInputs{c.forward().GetRecipe()}
	for _, revision := range c.instanceRecord.GetRevisions() {
		all = append(all, revision.GetRecipe())
	}
	return slices.ContainsFunc(all, func(inputs *revisionInputs) bool {
		return len(inputs.GetRegistryCredentials()) > 0 && !sameRegistryCredentials(inputs, current)
	})
}

// dropPullSecrets returns the step that drops the pull Secrets which the current inputs do not use. It
// sends no request if no revision had other ones. A Secret that cannot be dropped is only a warning.
func (c *change) dropPullSecrets(current *revisionInputs) stepFunc {
	return withGracePeriod(func(ctx context.Context) error {
		if !c.hadOtherPullSecrets(current) {
			return nil
		}
		if err := c.release.DropPullSecrets(ctx, current.GetRegistryCredentials()); err != nil {
			c.release.Reporter.Warn("a pull secret that is no longer used may be left: " + err.Error())
		}
		return nil
	})
}
