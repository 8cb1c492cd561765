package action

import (
	"slices"

	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Spec says how a revision is to be deployed. A server that resumes the deployment must pass the same
// spec, with Earlier set to the last Result that was saved.
type Spec struct {
	PostRender  *kdumgrv1.PostRender
	PullSecrets []*kdumgrv1.RegistryCredential
	// DropsPullSecrets is set if an earlier revision had other pull Secrets. Only a dry run needs it.
	DropsPullSecrets bool
	// StackInit is set for a stack's init chart. Its Jobs and Pods run again for each revision, and
	// must complete.
	StackInit bool
	// SkipHooks skips the hooks, whatever the request's options say.
	SkipHooks bool
	// ChangedOnly is for a scale or a heal. It waits only for the objects that change, and leaves the
	// replica counts that autoscalers own as they are.
	ChangedOnly bool
	// Heal also applies only the objects that change. It needs ChangedOnly.
	Heal bool
	// Restart has the workloads, as Kind/name, whose pods are to be replaced. It needs ChangedOnly.
	Restart []string
	// IsUndo is whether this undoes a failed change. An undo deletes nothing that may hold data, and
	// nothing that was in the cluster before the change.
	IsUndo bool
	// Earlier is what the operation has done so far. For an undo, its PreExisting is the failed change's.
	Earlier Result
}

// Content is a chart with its values.
type Content struct {
	// Archive is the chart. An upgrade without one uses the chart in the release Secret.
	Archive         *kdu.Blob
	Values          []*kdumgrv1.ValuesLayer
	ValuesPolicy    kdumgrv1.ValuesPolicy
	NamespaceLabels map[string]string
	// Stack is the stack that asks for the change, if any. It may later delete a namespace that is created now.
	Stack string
	// Rendered, if set, takes the place of what the chart renders.
	Rendered *kdumgrv1.Rendered
	// NameReuse is for an install.
	NameReuse kdumgrv1.NameReuse
	// RenderOnly ends the planning once the chart is rendered. Of such a plan's methods, only Export may be called.
	RenderOnly bool
}

// Result is what planning and the steps so far have found and done. Objects are named in a form that
// may be stored.
type Result struct {
	// Revision is the revision that is deployed or uninstalled. It has no UID until it is written.
	Revision release.RevisionID
	// Wrote is whether any of the release's objects was written, or may have been.
	Wrote bool
	// Changed has the objects that a ChangedOnly deployment changes. A server that resumes cannot find
	// them by comparing, because they may have been written already.
	Changed []string
	// Scaled has the workloads whose replica count a scale sets, even if an autoscaler targets them.
	Scaled []string
	// PreExisting has the objects that were in the cluster before the change, and in no revision.
	PreExisting []string
	// LeftInPlace has the objects that an undo does not delete, sorted.
	LeftInPlace []string
}

func (r Result) clone() Result {
	r.Changed, r.Scaled = slices.Clone(r.Changed), slices.Clone(r.Scaled)
	r.PreExisting, r.LeftInPlace = slices.Clone(r.PreExisting), slices.Clone(r.LeftInPlace)
	return r
}

// staysInUndo reports whether an object was in the cluster before the change, or was already chosen to stay.
func (r Result) staysInUndo(ref kube.Ref) bool {
	return slices.Contains(r.PreExisting, ref.ID().String()) || slices.Contains(r.LeftInPlace, ref.String())
}

func (r *Result) leaveInPlace(refs ...kube.Ref) {
	for _, ref := range refs {
		r.LeftInPlace = append(r.LeftInPlace, ref.String())
	}
	slices.Sort(r.LeftInPlace)
	r.LeftInPlace = slices.Compact(r.LeftInPlace)
}

// verb is what differs between an install, an upgrade and a rollback. The descriptions are Helm's own.
type verb struct {
	pending   helmrelease.Status
	pre, post helmrelease.HookEvent
	// underway and complete are the revision's descriptions. A failed revision's description starts with noun.
	underway, complete, noun string
}

var (
	install = verb{
		pending: helmrelease.StatusPendingInstall, pre: helmrelease.HookPreInstall, post: helmrelease.HookPostInstall,
		underway: "Initial install underway", complete: "Install complete", noun: "Release",
	}
	upgrade = verb{
		pending: helmrelease.StatusPendingUpgrade, pre: helmrelease.HookPreUpgrade, post: helmrelease.HookPostUpgrade,
		underway: "Preparing upgrade", complete: "Upgrade complete", noun: "Upgrade",
	}
	rollback = verb{
		pending: helmrelease.StatusPendingRollback, pre: helmrelease.HookPreRollback, post: helmrelease.HookPostRollback,
		noun: "Rollback",
	}

	verbByStatus = map[helmrelease.Status]verb{install.pending: install, upgrade.pending: upgrade, rollback.pending: rollback}
)
