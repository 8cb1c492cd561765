// Package storage reads and writes Helm's release Secrets, one for each revision of a release.
//
// It replaces Helm's own Secret driver, which takes no context, overwrites without a resource version, decodes every revision
// to find the last one, and drops the fields that Helm 4 has added.
package storage

import (
	"encoding/json"
	"maps"
	"strconv"
	"time"

	"helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// These labels identify the revisions that kdumgr wrote. `helm upgrade` copies labels to the next revision, so operationLabel
// counts only if revisionLabel has the revision's own number.
const (
	operationLabel = "kdumgr/operation"
	revisionLabel  = "kdumgr/revision"
)

// Revision is one revision of a release. Its number and status come from its Secret's labels, without decoding the data.
type Revision struct {
	Number int
	// secret is the release Secret as last read or written. It has no UID until it is created.
	secret  *kube.Object
	content *Content
	// attemptedStatus is the status in the last update that was sent. That update may have succeeded even if its reply was lost.
	attemptedStatus release.Status
}

// Content is the decoded data of a release Secret.
type Content struct {
	Info     release.Info
	Manifest string
	Hooks    []*release.Hook
	// Chart and Values stay in JSON, because most operations only copy them.
	Chart, Values json.RawMessage
	// HelmVersion is the engine that rendered the revision, and ApplyMethod is how its objects are written. Neither can be
	// changed once the revision exists.
	HelmVersion kdu.HelmVersion
	ApplyMethod kdumgrv1.ApplyMethod

	storedApplyMethod string
	// stored has every field as it was read, including the fields that this package does not know.
	stored    map[string]json.RawMessage
	chartInfo *ChartInfo
}

// Status returns the revision's status in the cluster.
func (r *Revision) Status() release.Status { return release.Status(r.secret.GetLabels()["status"]) }

// UID returns the UID of the release Secret, which distinguishes the revision from a deleted one with the same number.
func (r *Revision) UID() string { return string(r.secret.GetUID()) }

// Version changes with each write to the release Secret, and differs between Secrets.
func (r *Revision) Version() string { return r.UID() + "/" + r.secret.GetResourceVersion() }

// Age returns the time since the revision was created.
func (r *Revision) Age() time.Duration { return time.Since(r.secret.GetCreationTimestamp().Time) }

// OperationID returns the operation that wrote the revision, or "" if another tool, such as Helm, wrote it.
func (r *Revision) OperationID() kdu.OperationID {
	labels := r.secret.GetLabels()
	if labels[revisionLabel] != strconv.Itoa(r.Number) {
		return ""
	}
	return kdu.OperationID(labels[operationLabel])
}

// Content decodes the release Secret on the first call. History.Update writes the changes that are made to the result.
func (r *Revision) Content() (*Content, error) {
	if r.content != nil {
		return r.content, nil
	}
	content, err := decode(r.secret)
	if err != nil {
		return nil, kdu.Errorf(kdu.ReleaseCorrupt, "the release Secret %s/%s cannot be decoded (%v): restore or delete it",
			r.secret.GetNamespace(), r.secret.GetName(), err)
	}
	r.readEngine(content)
	r.content = content
	return content, nil
}

// Ref names the revision's Secret.
func (r *Revision) Ref() kube.Ref {
	return kube.Ref{Resource: kube.Secrets, Namespace: r.secret.GetNamespace(), Name: r.secret.GetName()}
}

// annotate sets an annotation in memory. The revision's next write stores it.
func (r *Revision) annotate(name, value string) error {
	return unstructured.SetNestedField(r.secret.Object, value, "metadata", "annotations", name)
}

// NewRevision returns the history's next revision, which is not written until Encode and Create are called. As in Helm, it
// inherits the newest revision's labels and time of first deployment, unless it is an install.
func (h *History) NewRevision(operation kdu.OperationID, content Content) *Revision {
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
		operationLabel: string(operation), revisionLabel: number,
	})
	content.recordEngine(labels)
	secret := &kube.Object{Object: map[string]any{"apiVersion": "v1", "kind": "Secret", "type": "helm.sh/release.v1"}}
	secret.SetNamespace(h.namespace)
	secret.SetName("sh.helm.release.v1." + h.name + ".v" + number)
	secret.SetLabels(labels)
	return &Revision{Number: h.NextNumber(), secret: secret, content: &content}
}
