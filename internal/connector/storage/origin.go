package storage

import (
	"regexp"
	"slices"
	"strconv"

	"helm.sh/helm/v3/pkg/release"
)

const (
	// originAnnotation is on a revision that repeats an earlier revision's content, such as a rollback. Its value is the number
	// of the first revision with that content.
	originAnnotation = "kdumgr/origin"
	// unappliedAnnotation is on a revision that failed without changing the content of any object.
	unappliedAnnotation = "kdumgr/unapplied"
)

// Helm records a rollback and a failure only in a revision's description, and it drops kdumgr's annotations when it rewrites
// a release Secret. So the descriptions are read too.
var (
	rollbackDescription = regexp.MustCompile(`^(?:Rollback to|Heal of) (\d+)$`)
	failureDescription  = regexp.MustCompile(`^\w+ ".*" failed: `)
)

// description returns "" if the release Secret cannot be decoded.
func (r *Revision) description() string {
	content, err := r.Content()
	if err != nil {
		return ""
	}
	return content.Info.Description
}

// Origin returns the number of the first revision that had the same content as r. It follows chains of rollbacks and heals.
func (h *History) Origin(r *Revision) int {
	text := r.secret.GetAnnotations()[originAnnotation]
	if match := rollbackDescription.FindStringSubmatch(r.description()); text == "" && match != nil {
		text = match[1]
	}
	number, err := strconv.Atoi(text)
	if err != nil || number >= r.Number {
		return r.Number
	}
	if earlier := h.Find(number); earlier != nil {
		return h.Origin(earlier)
	}
	return number
}

// SetOrigin records, in a new revision, the number of the revision whose content it repeats.
func (r *Revision) SetOrigin(number int) error {
	return r.annotate(originAnnotation, strconv.Itoa(number))
}

// SetUnapplied records that the revision has not changed the content of any object. The next Update stores that.
func (r *Revision) SetUnapplied() error { return r.annotate(unappliedAnnotation, "true") }

// LastGood returns the default target of a rollback: the newest successful revision that is older than the content in the
// cluster, or the newest revision if the release is uninstalled. It returns nil if there is none. The history must not be empty.
func (h *History) LastGood() *Revision {
	current := h.lastApplied()
	if current.Status() == release.StatusUninstalled {
		return current
	}
	before := current.Number
	if current.Status() == release.StatusDeployed {
		before = h.Origin(current)
	}
	for _, r := range slices.Backward(h.Revisions) {
		if r.Number < before && r.succeeded() {
			return r
		}
	}
	return nil
}

// lastApplied returns the newest revision that has changed objects or, if none has, the newest revision.
func (h *History) lastApplied() *Revision {
	for _, r := range slices.Backward(h.Revisions) {
		if r.secret.GetAnnotations()[unappliedAnnotation] == "" {
			return r
		}
	}
	return h.Newest()
}

// succeeded reports whether the revision is or was deployed.
func (r *Revision) succeeded() bool {
	switch r.Status() {
	case release.StatusDeployed, release.StatusSuperseded, release.StatusUninstalled:
		// Helm also marks a failed revision as superseded, if there was no deployed revision to supersede.
		return !failureDescription.MatchString(r.description())
	default:
		return false
	}
}
