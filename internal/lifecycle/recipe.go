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

// maxRecordBytes keeps an instance's record, with a long history, well within a MongoDB document.
const maxRecordBytes = 6 << 20

func idOf(kept *recordv1.Revision) connector.RevisionID {
	return connector.RevisionID{Number: kept.GetNumber(), UID: kept.GetSecretUid()}
}

// recipeOf returns what a revision was made from. One that `helm` wrote has no archive, and takes the
// rest from the last of kdumgr's before it.
func recipeOf(record *recordv1.Instance, revision connector.RevisionID) *recordv1.Recipe {
	for _, kept := range slices.Backward(record.GetRevisions()) {
		switch recipe := kept.GetRecipe(); {
		case idOf(kept) == revision:
			return recipe
		case kept.GetNumber() < revision.Number:
			return &recordv1.Recipe{PostRender: recipe.GetPostRender(), RegistryCredentials: recipe.GetRegistryCredentials()}
		}
	}
	return &recordv1.Recipe{}
}

// noteRecipes makes the record have the recipes of the revisions that kdumgr wrote and the release still has.
func (c *change) noteRecipes(revisions []connector.RevisionID) {
	for _, pass := range []*recordv1.Pass{c.journal.GetChange(), c.journal.GetUndo()} {
		written := &recordv1.Revision{Number: pass.GetRevision(), SecretUid: pass.GetSecretUid(), Recipe: pass.GetRecipe()}
		if written.GetRecipe() != nil {
			c.record.Revisions = slices.DeleteFunc(c.record.Revisions, func(kept *recordv1.Revision) bool { return idOf(kept) == idOf(written) })
			c.record.Revisions = append(c.record.Revisions, written)
		}
	}
	slices.SortFunc(c.record.Revisions, func(a, b *recordv1.Revision) int { return cmp.Compare(a.GetNumber(), b.GetNumber()) })
	c.record.Revisions = slices.DeleteFunc(c.record.Revisions, func(kept *recordv1.Revision) bool { return !slices.Contains(revisions, idOf(kept)) })
	for proto.Size(c.record) > maxRecordBytes && len(c.record.GetRevisions()) > 2 {
		c.record.Revisions = c.record.Revisions[1:]
	}
}

// revised returns a recipe with the parts that are given in the place of its own.
func revised(before *recordv1.Recipe, chart string, changes *kdumgrv1.PostRender, logins []*kdumgrv1.RegistryCredential) *recordv1.Recipe {
	if len(logins) == 0 {
		logins = before.GetRegistryCredentials()
	}
	return &recordv1.Recipe{ChartDigest: cmp.Or(chart, before.GetChartDigest()), PostRender: cmp.Or(changes, before.GetPostRender()), RegistryCredentials: logins, Environment: before.GetEnvironment()}
}

// wanted returns what the request asks for. What it leaves out of the revision's recipe stays as it was before.
func (c *change) wanted(ctx context.Context, req contentRequest, before *recordv1.Recipe) (wanted connector.Wanted, err error) {
	var chart string
	if c.run != nil {
		chart = c.run.Record.GetChartDigest()
	} else if c.archive != nil {
		chart = string(kdu.DigestOf(c.archive))
	}
	if c.member != nil {
		// A stack's request leaves nothing as it was.
		before = &recordv1.Recipe{Environment: c.member.GetEnvironment()}
	}
	pass := c.journal.GetChange()
	pass.Recipe = revised(before, chart, req.GetPostRender(), req.GetRegistryCredentials())
	wanted = connector.Wanted{Archive: c.archive, Values: req.GetValues(), NamespaceLabels: req.GetNamespaceLabels(), Stack: c.member.GetStack()}
	if wanted.Archive == nil {
		wanted.Archive = c.service.files.JustPut(kdu.Digest(chart))
	}
	if wanted.Archive == nil {
		wanted.Archive, err = c.service.archiveOf(ctx, pass.GetRecipe())
	}
	return wanted, err
}

// archiveOf returns a recipe's chart, or nil if it has none.
func (s *Service) archiveOf(ctx context.Context, recipe *recordv1.Recipe) (archive []byte, err error) {
	if digest := kdu.Digest(recipe.GetChartDigest()); digest != "" {
		err = patiently(ctx, func(ctx context.Context) (err error) {
			archive, err = s.files.Chart(ctx, digest)
			return err
		})
	}
	return archive, err
}

func sameLogins(a, b *recordv1.Recipe) bool {
	return slices.EqualFunc(a.GetRegistryCredentials(), b.GetRegistryCredentials(), func(a, b *kdumgrv1.RegistryCredential) bool { return proto.Equal(a, b) })
}

// dropPullSecrets returns the action that gives up the pull Secrets which a recipe has no use for. It
// asks the cluster nothing if no revision had others, and a Secret that stays fails nothing.
func (c *change) dropPullSecrets(current *recordv1.Recipe) action {
	return settling(func(ctx context.Context) error {
		hadOthers := func(recipe *recordv1.Recipe) bool {
			return len(recipe.GetRegistryCredentials()) > 0 && !sameLogins(recipe, current)
		}
		if !hadOthers(c.journal.GetChange().GetRecipe()) &&
			!slices.ContainsFunc(c.record.GetRevisions(), func(kept *recordv1.Revision) bool { return hadOthers(kept.GetRecipe()) }) {
			return nil
		}
		if err := c.release.DropPullSecrets(ctx, current.GetRegistryCredentials()); err != nil {
			c.release.Warn("a pull secret that is no longer used may be left: " + err.Error())
		}
		return nil
	})
}
