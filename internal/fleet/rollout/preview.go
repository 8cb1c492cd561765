package rollout

import (
	"slices"

	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The functions in this file tell a caller what a revision is going to do.

// Intent is what a fleet is going to do to a site, as far as that is known without asking the cluster.
type Intent int

// The intents.
const (
	// ToDeploy means that the site gets the newest revision. That may turn out to change nothing.
	ToDeploy Intent = iota + 1
	ToUninstall
	// IsCurrent means that the site gets no operation at all.
	IsCurrent
	IsHeld
	// IsUnselected means that the release stays as it is.
	IsUnselected
	// IsBlocked means that the site's labels, or the caller's roles, allow no change.
	IsBlocked
	// HasFailed means that the newest revision has failed on the site, and is not tried again.
	HasFailed
)

// SitePreview is one site of a Preview.
type SitePreview struct {
	Cluster
	Intent Intent
	// Wave is empty for a site that is not selected.
	Wave string
	// Inputs is set for ToDeploy, and Problem for IsBlocked.
	Inputs  *recordv1.SiteInputs
	Problem string
}

// Preview returns the newest revision's waves, and what is going to happen to each site.
func Preview(w World) (waves []*kdumgrv1.PlannedWave, sites []SitePreview) {
	s := newState(w)
	for _, site := range s.sites {
		if s.isSite(site) {
			sites = append(sites, s.preview(site))
		}
	}
	if s.fleet.Deletion != nil {
		return nil, sites
	}
	for _, wave := range s.waves {
		planned := &kdumgrv1.PlannedWave{Name: wave.name, MaxParallel: int32(wave.spec.maxParallel())}
		if !isRollback(s.newest()) {
			planned.Approval, planned.Test, planned.Soak = wave.spec.needsApproval(), wave.spec.GetTest(), wave.spec.GetSoak()
		}
		for _, site := range wave.sites {
			planned.ClusterIds = append(planned.ClusterIds, string(site.ID))
		}
		waves = append(waves, planned)
	}
	return waves, sites
}

func (s *state) preview(site *site) SitePreview {
	preview, g := SitePreview{Cluster: site.Cluster}, s.newestGoal(site)
	if site.place.Selected {
		preview.Wave = site.place.Wave
	}
	// A site that is being changed is previewed as if that change had not begun.
	idle := *site
	idle.change = nil
	toUninstall := s.toUninstall(site) || s.fleet.Deletion == nil && slices.Contains(s.newest().GetPrune(), string(site.ID))
	switch progress := s.progressOf(&idle, g); {
	case s.isHeld(site):
		preview.Intent = IsHeld
	case toUninstall && !s.MayOperate(s.uninstaller(), site.ID):
		preview.Intent, preview.Problem = IsBlocked, lacksRole(s.uninstaller())
	case toUninstall:
		preview.Intent = ToUninstall
	case !site.place.Selected:
		preview.Intent = IsUnselected
	case s.fleet.Deletion != nil:
		preview.Intent = IsCurrent
	case progress == blocked && site.isAttempted(g) && s.hasFailed(site):
		preview.Intent = HasFailed
	case progress == blocked:
		preview.Intent, preview.Problem = IsBlocked, s.failureOf(site)
	case progress == toDo, site.change.GetKind() == deploy && site.change.GetRevision() != numberOf(g.revision):
		preview.Intent, preview.Inputs = ToDeploy, site.place.Inputs
	default:
		preview.Intent = IsCurrent
	}
	return preview
}
