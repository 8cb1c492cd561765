// Package storage reads and writes Helm's release records: a Secret for each revision.
//
// Helm's own driver takes no context, overwrites without a resource version, decodes every revision
// to find the last, and drops what Helm 4 has added to a record. This one does none of that.
package storage

import (
	"encoding/json"
	"maps"
	"strconv"
	"time"

	"helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// The labels by which kdumgr knows its own revisions. `helm upgrade` copies labels to the next
// revision, so they count only where the second is the revision's number.
const (
	operationLabel = "kdumgr/operation"
	revisionLabel  = "kdumgr/revision"
)

// Revision is one revision of a release. What its Secret's labels say is known without decoding it.
type Revision struct {
	Number int
	// secret is as last read or written. It has no UID until it is created.
	secret  *kube.Object
	content *Content
	// attempted is the status of the last update that was sent, which may have landed unseen.
	attempted release.Status
}

// Content is what a revision's record holds.
type Content struct {
	Info     release.Info
	Manifest string
	Hooks    []*release.Hook
	// Chart and Values stay encoded: most changes only copy them.
	Chart, Values json.RawMessage

	// stored is the whole record as read, with the fields that this code does not know.
	stored    map[string]json.RawMessage
	chartInfo *ChartInfo
}

// Status returns the revision's status in the cluster.
func (r *Revision) Status() release.Status { return release.Status(r.secret.GetLabels()["status"]) }

// UID tells the revision from another of the same number.
func (r *Revision) UID() string { return string(r.secret.GetUID()) }

// Age is the time since the revision was created.
func (r *Revision) Age() time.Duration { return time.Since(r.secret.GetCreationTimestamp().Time) }

// OperationID returns the operation that wrote the revision, or nothing if another tool did.
func (r *Revision) OperationID() kdu.OperationID {
	labels := r.secret.GetLabels()
	if labels[revisionLabel] != strconv.Itoa(r.Number) {
		return ""
	}
	return kdu.OperationID(labels[operationLabel])
}

// Content decodes the record, once. Changes to it are written by History.Update.
func (r *Revision) Content() (*Content, error) {
	if r.content == nil {
		content, err := decode(r.secret)
		if err != nil {
			return nil, kdu.Errorf(kdu.ReleaseCorrupt, "the release record in Secret %s/%s cannot be read (%v): restore or delete it",
				r.secret.GetNamespace(), r.secret.GetName(), err)
		}
		r.content = content
	}
	return r.content, nil
}

// NewRevision returns the next revision of the history, not yet written. Like Helm's, it inherits the
// newest one's labels and the time of the first deployment.
func (h *History) NewRevision(writer kdu.OperationID, content Content) *Revision {
	content.stored = nil
	content.Info.LastDeployed = helmtime.Now()
	content.Info.FirstDeployed = content.Info.LastDeployed
	labels := map[string]string{}
	if newest := h.Newest(); newest != nil && content.Info.Status != release.StatusPendingInstall {
		maps.Copy(labels, newest.secret.GetLabels())
		delete(labels, "modifiedAt")
		if earlier, err := newest.Content(); err == nil {
			content.Info.FirstDeployed = earlier.Info.FirstDeployed
		}
	}
	number := strconv.Itoa(h.NextNumber())
	maps.Copy(labels, map[string]string{
		"owner": "helm", "name": h.name, "version": number, "createdAt": strconv.FormatInt(time.Now().Unix(), 10),
		operationLabel: string(writer), revisionLabel: number,
	})
	secret := &kube.Object{Object: map[string]any{"apiVersion": "v1", "kind": "Secret", "type": "helm.sh/release.v1"}}
	secret.SetNamespace(h.namespace)
	secret.SetName("sh.helm.release.v1." + h.name + ".v" + number)
	secret.SetLabels(labels)
	return &Revision{Number: h.NextNumber(), secret: secret, content: &content}
}
