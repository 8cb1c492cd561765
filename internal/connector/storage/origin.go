package storage

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"

	"helm.sh/helm/v3/pkg/release"
)

const (
	// originAnnotation is on a revision that repeats another's content. It has the number of the first that had it.
	originAnnotation = "kdumgr/origin"
	// unappliedAnnotation is on a failed revision that has left the objects with the content that they had.
	unappliedAnnotation = "kdumgr/unapplied"
)

// Helm notes these things only in a revision's description, and drops the annotations when it rewrites one.
var (
	rolledBack = regexp.MustCompile(`^(?:Rollback to|Heal of) (\d+)$`)
	failedOnce = regexp.MustCompile(`^\w+ ".*" failed: `)
)

// Find returns the revision of a number, or nil.
func (h *History) Find(number int) *Revision {
	if i := slices.IndexFunc(h.Revisions, func(r *Revision) bool { return r.Number == number }); i >= 0 {
		return h.Revisions[i]
	}
	return nil
}

func (r *Revision) description() string {
	content, err := r.Content()
	if err != nil {
		return ""
	}
	return content.Info.Description
}

// Origin returns the number of the first revision that had a revision's content.
func (h *History) Origin(r *Revision) int {
	text := r.secret.GetAnnotations()[originAnnotation]
	if match := rolledBack.FindStringSubmatch(r.description()); text == "" && match != nil {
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

// SetOrigin notes in a draft whose content it repeats.
func (r *Revision) SetOrigin(number int) error {
	return r.annotate(originAnnotation, strconv.Itoa(number))
}

// SetUnapplied notes, with the revision's next update, that it has not changed the objects' content.
func (r *Revision) SetUnapplied() error { return r.annotate(unappliedAnnotation, "true") }

// LastGood returns the last good revision before the content that is in the cluster, or nil.
func (h *History) LastGood() *Revision {
	var current *Revision
	for _, r := range h.Revisions {
		if r.secret.GetAnnotations()[unappliedAnnotation] == "" {
			current = r
		}
	}
	if current = cmp.Or(current, h.Newest()); current.Status() == release.StatusUninstalled {
		return current
	}
	before := current.Number
	if current.Status() == release.StatusDeployed {
		before = h.Origin(current)
	}
	for _, r := range slices.Backward(h.Revisions) {
		good := r.Status() == release.StatusDeployed || r.Status() == release.StatusSuperseded || r.Status() == release.StatusUninstalled
		// Helm supersedes a failed revision too, if there was no other.
		if good && r.Number < before && !failedOnce.MatchString(r.description()) {
			return r
		}
	}
	return nil
}
