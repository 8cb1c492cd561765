package status

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// problem is an object, or a revision, that keeps a release from being healthy.
type problem struct {
	resource *kdumgrv1.Resource
	outlook  health.Outlook
	// unreadable is set if the credentials may not read what would tell whether there is a fault.
	unreadable bool
}

func (p problem) condition() kdumgrv1.Condition {
	switch {
	case p.unreadable:
		return kdumgrv1.Condition_CONDITION_UNKNOWN
	case p.outlook == health.UnderWay:
		return kdumgrv1.Condition_CONDITION_PROGRESSING
	default:
		return kdumgrv1.Condition_CONDITION_DEGRADED
	}
}

func isBeingChanged(newest *storage.Revision) bool {
	return newest.Status().IsPending() || newest.Status() == helmrelease.StatusUninstalling
}

// revisionProblem describes a newest revision that is not deployed.
func revisionProblem(s *release.State, content *storage.Content, outlook health.Outlook) problem {
	newest := s.Storage.Newest()
	return problem{outlook: outlook, resource: &kdumgrv1.Resource{
		Kind: "revision", Name: strconv.Itoa(newest.Number), Reason: newest.Status().String(),
		Message: fmt.Sprintf("its status is %s: %s", newest.Status(), content.Info.Description),
	}}
}

// duringChange returns the problems of a release whose newest revision is pending or being uninstalled. Objects come and go
// meanwhile, so they count only once the change has made no progress for too long.
func duringChange(found []problem, s *release.State, content *storage.Content, now time.Time) []problem {
	began := slices.MaxFunc([]time.Time{content.Info.LastDeployed.Time, content.Info.Deleted.Time}, time.Time.Compare)
	underWay := slices.DeleteFunc(slices.Clone(found), func(p problem) bool { return p.condition() != kdumgrv1.Condition_CONDITION_PROGRESSING })
	if now.Sub(began) < kdu.DefaultStuckAfter || len(underWay) > 0 {
		return append(underWay, revisionProblem(s, content, health.UnderWay))
	}
	return append(found, revisionProblem(s, content, health.Unexplained))
}

// conclude gives an observation the condition of the worst problems, and their causes. age is that of the newest revision.
func conclude(observation *Observation, found []problem, age time.Duration) {
	observation.Condition = kdumgrv1.Condition_CONDITION_HEALTHY
	for _, condition := range []kdumgrv1.Condition{
		kdumgrv1.Condition_CONDITION_DEGRADED, kdumgrv1.Condition_CONDITION_UNKNOWN, kdumgrv1.Condition_CONDITION_PROGRESSING,
	} {
		causes := slices.DeleteFunc(slices.Clone(found), func(p problem) bool { return p.condition() != condition })
		if len(causes) == 0 {
			continue
		}
		slices.SortStableFunc(causes, func(a, b problem) int { return cmp.Compare(b.outlook, a.outlook) })
		observation.Condition = condition
		observation.Message, observation.Summary = describeCauses(causes)
		if condition == kdumgrv1.Condition_CONDITION_DEGRADED {
			observation.Uncertain = causes[0].outlook == health.Unexplained
			observation.MayBeStarting = causes[0].outlook != health.Lost && age < kdu.DefaultStuckAfter
		}
		return
	}
}

func describeCauses(causes []problem) (message, summary string) {
	var resources []*kdumgrv1.Resource
	var messages []string
	for _, cause := range causes {
		resources = append(resources, cause.resource)
		messages = append(messages, fmt.Sprintf("%s %s: %s", cause.resource.GetKind(), cause.resource.GetName(), cause.resource.GetMessage()))
	}
	if len(messages) > maxCauses {
		messages = append(messages[:maxCauses], fmt.Sprintf("and %d more", len(messages)-maxCauses))
	}
	return strings.Join(messages, "; "), kdu.ListReasons(resources)
}
