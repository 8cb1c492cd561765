package lifecycle

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The functions in this file serve include_release. A revision is too large and too secret for the operation's record, so the
// operation leaves it in memory for the call that waits. A call on another server reads it from the cluster.

// newReleaseBytes is the memory for the revisions that no call has taken yet.
const newReleaseBytes = 16 * kdu.MiB

// deployRequest is an install or an upgrade.
type deployRequest interface {
	contentDryRunRequest
	GetIncludeRelease() bool
}

// deployed is the outcome of an install or an upgrade.
type deployed struct {
	operation *kdumgrv1.Operation
	instance  *kdumgrv1.Instance
	// release is nil unless the request has include_release.
	release *kdumgrv1.Release
}

// submitDeployment is submit for a request that may ask for its new revision.
func submitDeployment[R deployRequest](ctx context.Context, s *Service, kind kdumgrv1.OperationKind, req R, resolve resolveFunc[R],
) (deployed, error) {
	if req.GetIncludeRelease() && !req.GetRevealSecrets() {
		return deployed{}, kdu.FieldErrorf(kdu.InvalidArgument, "include_release", "needs reveal_secrets, because its result is not masked")
	}
	// The request must not be read after submit.
	wantsRelease := req.GetIncludeRelease() && !req.GetAsync()
	read := &kdumgrv1.GetReleaseRequest{
		CredentialsId: string(kdu.CredentialsOf(req)), IncludeAllValues: req.GetIncludeAllValues(), IncludeChart: true, RevealSecrets: true,
	}
	op, instance, err := submit(ctx, s, kind, req, resolve)
	if err != nil || !wantsRelease {
		return deployed{operation: op, instance: instance}, err
	}
	id := kdu.OperationID(op.GetId())
	if release, ok := s.newReleases.Get(id); ok {
		s.newReleases.Remove(id)
		return deployed{op, instance, release}, nil
	}
	read.ClusterId, read.Namespace, read.Name, read.Revision = op.GetClusterId(), op.GetNamespace(), op.GetName(), instance.GetRevision()
	resp, err := s.GetRelease(ctx, read)
	if err != nil {
		return deployed{}, fmt.Errorf("operation %s has succeeded, but its revision cannot be read: %w", id, err)
	}
	return deployed{op, instance, resp.GetRelease()}, nil
}

// keepNewRelease leaves the revision of a change that has succeeded in memory, if the request asks for it.
func (c *change) keepNewRelease(ctx context.Context, request changeRequest) {
	req, ok := request.(deployRequest)
	if !ok || !req.GetIncludeRelease() || c.release.Newest() != c.forward().revision() {
		return
	}
	parts := connector.ReleaseParts{AllValues: req.GetIncludeAllValues(), Chart: true, RevealSecrets: true}
	// After an error, the call that waits reads the revision itself.
	if release, err := c.release.Export(ctx, c.release.Newest(), parts); err == nil {
		addRecordFields(release.GetInstance(), c.instanceRecord, c.release.Newest())
		c.service.newReleases.Put(c.run.ID(), release, kdu.Bytes(proto.Size(release)))
	}
}
