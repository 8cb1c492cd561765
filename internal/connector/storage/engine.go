package storage

import (
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// A release Secret does not say which Helm wrote it. But Helm 4 sets the field apply_method in each of its revisions, and
// Helm 3 never does. kdumgr does the same for its two engines. Only a revision of engine 3 that is applied server-side would
// then be mistaken, so that revision has helm3Label.
const (
	applyMethodField = "apply_method"
	clientSideApply  = "csa"
	serverSideApply  = "ssa"
	helm3Label       = "kdumgr/helm-version"
)

// readEngine sets the content's HelmVersion and ApplyMethod.
func (r *Revision) readEngine(content *Content) {
	content.HelmVersion, content.ApplyMethod = kdu.Helm3, kdumgrv1.ApplyMethod_APPLY_METHOD_CLIENT_SIDE
	if content.storedApplyMethod == serverSideApply {
		content.ApplyMethod = kdumgrv1.ApplyMethod_APPLY_METHOD_SERVER_SIDE
	}
	// Helm copies labels to its own revisions, where this label means nothing.
	labelledHelm3 := r.OperationID() != "" && r.secret.GetLabels()[helm3Label] != ""
	if content.storedApplyMethod != "" && !labelledHelm3 {
		content.HelmVersion = kdu.Helm4
	}
}

// recordEngine puts a new revision's HelmVersion and ApplyMethod into the field and the labels that are stored.
func (c *Content) recordEngine(labels map[string]string) {
	delete(labels, helm3Label)
	switch {
	case c.IsServerSide():
		c.storedApplyMethod = serverSideApply
		if c.HelmVersion != kdu.Helm4 {
			labels[helm3Label] = "3"
		}
	case c.HelmVersion == kdu.Helm4:
		c.storedApplyMethod = clientSideApply
	default:
		c.storedApplyMethod = ""
	}
}

// IsServerSide reports whether the revision's objects are written by server-side apply.
func (c *Content) IsServerSide() bool {
	return c.ApplyMethod == kdumgrv1.ApplyMethod_APPLY_METHOD_SERVER_SIDE
}
