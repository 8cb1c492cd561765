package lifecycle

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	"github.com/kdumgr/kdumgr/internal/store"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// History returns a page of an instance's revisions. The page's keys are those of RevisionKey.
func (s *Service) History(ctx context.Context, req *kdumgrv1.HistoryRequest, page store.Page) ([]*kdumgrv1.Instance, error) {
	history, record, err := s.readHistory(ctx, req)
	if err != nil {
		return nil, err
	}
	var revisions []*kdumgrv1.Instance
	for _, id := range history.Revisions() {
		if RevisionKey(id.Number) > page.After && len(revisions) < page.Limit {
			revisions = append(revisions, addRecordFields(history.Describe(id, req.GetRevealSecrets()), record, id))
		}
	}
	return revisions, s.addCallers(ctx, revisions)
}

// addCallers looks up the callers that the instance's record lacks, as after an uninstall or with the first release's records.
func (s *Service) addCallers(ctx context.Context, revisions []*kdumgrv1.Instance) error {
	for _, revision := range revisions {
		if revision.GetCaller() != "" || revision.GetOperationId() == "" {
			continue
		}
		op, err := s.store.Operation(ctx, kdu.OperationID(revision.GetOperationId()))
		if err != nil && !kdu.Is(err, kdu.OperationNotFound) {
			return err
		}
		// Whoever may write to the cluster can put any operation's id on a release Secret.
		if kdu.TargetOf(op.GetOperation()) == kdu.TargetOf(revision) {
			revision.Caller = op.GetOperation().GetCaller()
		}
	}
	return nil
}

// RevisionKey returns a page key that sorts in the order of the revision numbers.
func RevisionKey(number int32) string { return fmt.Sprintf("%010d", number) }

// GetValues returns a revision's values.
func (s *Service) GetValues(ctx context.Context, req *kdumgrv1.GetValuesRequest) (*kdumgrv1.GetValuesResponse, error) {
	if err := checkRevision(req.GetRevision()); err != nil {
		return nil, err
	}
	history, record, err := s.readHistory(ctx, req)
	if err != nil {
		return nil, err
	}
	revision, err := history.Revision(req.GetRevision())
	if err != nil {
		return nil, err
	}
	var archive *kdu.Blob
	if req.GetAll() {
		archive, err = s.chartArchive(ctx, inputsOf(record, revision))
		if err != nil {
			return nil, err
		}
	}
	text, err := history.Values(ctx, revision, archive, req)
	return &kdumgrv1.GetValuesResponse{Values: text, Revision: revision.Number}, err
}

// GetRelease returns a revision with its content.
func (s *Service) GetRelease(ctx context.Context, req *kdumgrv1.GetReleaseRequest) (*kdumgrv1.GetReleaseResponse, error) {
	if err := checkRevision(req.GetRevision()); err != nil {
		return nil, err
	}
	if req.GetIncludeChart() && !req.GetRevealSecrets() {
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "include_chart", "needs reveal_secrets, because a chart's files cannot be masked")
	}
	history, record, err := s.readHistory(ctx, req)
	if err != nil {
		return nil, err
	}
	revision, err := history.Revision(cmp.Or(req.GetRevision(), history.Newest().Number))
	if err != nil {
		return nil, err
	}
	release, err := history.Export(ctx, revision, connector.ReleaseParts{
		AllValues: req.GetIncludeAllValues(), Chart: req.GetIncludeChart(), RevealSecrets: req.GetRevealSecrets(),
	})
	if err != nil {
		return nil, err
	}
	addRecordFields(release.GetInstance(), record, revision)
	return &kdumgrv1.GetReleaseResponse{Release: release}, nil
}

// ReleaseQuery says which releases to list, and with which credentials.
type ReleaseQuery struct {
	// Within is a cluster, or one of its namespaces.
	Within        kdu.Target
	LabelSelector string
	Credentials   kdu.CredentialsID
}

// Releases returns a page of the Helm releases that a query selects, whoever installed them. The
// page's keys are the releases' target keys.
func (s *Service) Releases(ctx context.Context, query ReleaseQuery, page store.Page) ([]*kdumgrv1.Instance, error) {
	cluster, err := s.connector.Cluster(ctx, query.Within.Cluster, query.Credentials)
	if err != nil {
		return nil, err
	}
	summaries, err := cluster.Releases(ctx, connector.ReleaseFilter{Within: query.Within, LabelSelector: query.LabelSelector}, page.After, page.Limit)
	if err != nil {
		return nil, err
	}
	var releases []*kdumgrv1.Instance
	for _, summary := range summaries {
		record, err := s.recordOf(ctx, kdu.TargetOf(summary.Instance))
		if err != nil {
			return nil, err
		}
		releases = append(releases, addRecordFields(summary.Instance, record, summary.Newest))
	}
	return releases, nil
}

// readHistory returns the history of the release that a request names, and the instance's record.
func (s *Service) readHistory(ctx context.Context, req kdu.InstanceRef) (connector.History, *recordv1.Instance, error) {
	found, err := s.locateForRead(ctx, req)
	if err != nil {
		return connector.History{}, nil, err
	}
	history, err := found.cluster.History(ctx, found.target)
	return history, found.record, err
}
