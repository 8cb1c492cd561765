package lifecycle

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// History returns a page of an instance's revisions. Their keys are RevisionKey.
func (s *Service) History(ctx context.Context, req *kdumgrv1.HistoryRequest, page store.Page) (revisions []*kdumgrv1.Instance, err error) {
	release, record, err := s.read(ctx, req)
	if err != nil {
		return nil, err
	}
	for _, id := range release.Revisions() {
		if RevisionKey(id.Number) > page.After && len(revisions) < page.Limit {
			revisions = append(revisions, decorate(release.Describe(id, req.GetRevealSecrets()), record, id))
		}
	}
	return revisions, nil
}

// RevisionKey sorts as its number does.
func RevisionKey(number int32) string { return fmt.Sprintf("%010d", number) }

// GetValues returns a revision's values.
func (s *Service) GetValues(ctx context.Context, req *kdumgrv1.GetValuesRequest) (*kdumgrv1.GetValuesResponse, error) {
	release, record, err := s.read(ctx, req)
	if err := cmp.Or(checkRevision(req.GetRevision()), err); err != nil {
		return nil, err
	}
	revision, err := release.Revision(req.GetRevision())
	var archive []byte
	if err == nil && req.GetAll() {
		archive, err = s.archiveOf(ctx, recipeOf(record, revision))
	}
	if err != nil {
		return nil, err
	}
	text, err := release.Values(ctx, revision, archive, req)
	return &kdumgrv1.GetValuesResponse{Values: text, Revision: revision.Number}, err
}

// Releases returns a page of the releases in a cluster, or in one namespace of it. Their keys are their targets'.
func (s *Service) Releases(ctx context.Context, within kdu.Target, page store.Page) (releases []*kdumgrv1.Instance, err error) {
	cluster, err := s.connector.Cluster(ctx, within.Cluster)
	if err != nil {
		return nil, err
	}
	listed, err := cluster.Releases(ctx, within, page.After, page.Limit)
	if err != nil {
		return nil, err
	}
	for _, release := range listed {
		record, err := s.recordOf(ctx, kdu.TargetOf(release.Instance))
		if err != nil {
			return nil, err
		}
		releases = append(releases, decorate(release.Instance, record, release.Newest))
	}
	return releases, nil
}
