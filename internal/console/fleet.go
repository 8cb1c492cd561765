package console

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// maxSites bounds a fleet's page and its plans.
	maxSites = 5 * maxPageSize
	// maxTiles is how many sites get a tile with their name. More sites get a small square each.
	maxTiles    = 120
	maxTroubled = 10
)

// Short names for the states that the pages test for.
const (
	fleetRollingOut       = kdumgrv1.FleetState_FLEET_STATE_ROLLING_OUT
	fleetAwaitingApproval = kdumgrv1.FleetState_FLEET_STATE_AWAITING_APPROVAL
	fleetPaused           = kdumgrv1.FleetState_FLEET_STATE_PAUSED
	fleetHalted           = kdumgrv1.FleetState_FLEET_STATE_HALTED
	fleetComplete         = kdumgrv1.FleetState_FLEET_STATE_COMPLETE
	fleetDeleting         = kdumgrv1.FleetState_FLEET_STATE_DELETING

	siteWaiting  = kdumgrv1.SiteState_SITE_STATE_WAITING
	siteUpdating = kdumgrv1.SiteState_SITE_STATE_UPDATING
	siteCurrent  = kdumgrv1.SiteState_SITE_STATE_CURRENT
	siteOffline  = kdumgrv1.SiteState_SITE_STATE_OFFLINE
	siteFailed   = kdumgrv1.SiteState_SITE_STATE_FAILED
	siteHeld     = kdumgrv1.SiteState_SITE_STATE_HELD
)

type fleetView struct {
	Fleet              *kdumgrv1.Fleet
	Headline           string
	Tone               tone
	Actions            []link
	Filters            *form
	Problem            *problem
	Waves              []*waveView
	SiteCount          int
	Compact, Truncated bool
	// Legend has the badges that the squares use.
	Legend       []badge
	Versions     []versionShare
	Troubled     []tile
	MoreTroubled int
	Revisions    []fleetRevision
}

type waveView struct {
	Name, Note, ApproveURL string
	Badge                  badge
	Sites                  []tile
}

type versionShare struct {
	Version      string
	Sites, Total int
	IsTarget     bool
}

type fleetRevision struct {
	*kdumgrv1.FleetRevision
	// RollbackURL is empty if a rollback to the revision is not offered.
	RollbackURL string
}

func (r *request) fleet() (*kdumgrv1.Fleet, error) {
	resp, err := r.API.GetFleet(r.Context(), &kdumgrv1.GetFleetRequest{Name: r.PathValue("name")})
	return resp.GetFleet(), err
}

// sites returns up to maxSites of the fleet's sites that req selects.
func (r *request) sites(req *kdumgrv1.ListSitesRequest) (sites []*kdumgrv1.Site, truncated bool, _ error) {
	req.Name, req.PageSize = r.PathValue("name"), maxPageSize
	for len(sites) < maxSites {
		resp, err := r.API.ListSites(r.Context(), req)
		sites = append(sites, resp.GetSites()...)
		if req.PageToken = resp.GetNextPageToken(); req.GetPageToken() == "" {
			return sites, false, err
		}
	}
	return sites, true, nil
}

// fleetRevisions returns the fleet's revisions, newest first. A fleet keeps fewer than a page holds.
func (r *request) fleetRevisions() ([]*kdumgrv1.FleetRevision, error) {
	resp, err := r.API.ListFleetRevisions(r.Context(), &kdumgrv1.ListFleetRevisionsRequest{Name: r.PathValue("name"), PageSize: maxPageSize})
	slices.Reverse(resp.GetRevisions())
	return resp.GetRevisions(), err
}

func isRollbackTarget(fleet *kdumgrv1.Fleet, revision *kdumgrv1.FleetRevision) bool {
	return revision.GetOutcome() == kdumgrv1.RolloutOutcome_ROLLOUT_OUTCOME_COMPLETE && revision.GetRevision() != fleet.GetRevision()
}

func fleetPage(r *request) (page, error) {
	fleet, err := r.fleet()
	if err != nil {
		return page{}, err
	}
	revisions, err := r.fleetRevisions()
	if err != nil {
		return page{}, err
	}
	view := &fleetView{Fleet: fleet, Headline: headlineOf(fleet), Tone: rolloutBadge(fleet).Tone, Filters: r.form(), Versions: versionShares(fleet)}
	mayAct := r.Rights.May(operator, fleet.GetClustersOfRevisions()...) && fleet.GetState() != fleetDeleting
	canRollBack := false
	for _, revision := range revisions {
		row := fleetRevision{FleetRevision: revision}
		if mayAct && isRollbackTarget(fleet, revision) {
			row.RollbackURL, canRollBack = fmt.Sprint(fleetURL(fleet.GetName()), "/rollback?revision=", revision.GetRevision()), true
		}
		view.Revisions = append(view.Revisions, row)
	}
	if mayAct {
		view.Actions = fleetActions(fleet, canRollBack)
	}
	p := page{template: "fleet", Title: "Fleet " + fleet.GetName(), Refresh: refreshRecords, Content: view}
	err = view.readSites(r, mayAct)
	if view.Problem = problemOf(err); view.Problem != nil && view.Problem.status == http.StatusBadRequest {
		p.status, p.Refresh = view.Problem.status, 0
		return p, nil
	}
	return p, err
}

func (v *fleetView) readSites(r *request, mayAct bool) error {
	f := v.Filters
	search := strings.ToLower(f.search("site or version"))
	req := &kdumgrv1.ListSitesRequest{
		States: enumChoice[kdumgrv1.SiteState](f, "state", "State"), Wave: f.text("wave", "Wave", ""), Selector: f.text("selector", "Label selector", "region=north"),
	}
	if f.err != nil {
		return f.err
	}
	sites, truncated, err := r.sites(req)
	if err != nil {
		return err
	}
	sites = slices.DeleteFunc(sites, func(site *kdumgrv1.Site) bool {
		return !strings.Contains(strings.ToLower(site.GetClusterId()+" "+site.GetObserved().GetChartVersion()), search)
	})
	v.Truncated = truncated
	v.placeSites(sites, mayAct)
	return nil
}

// placeSites puts each site into its wave's grid.
func (v *fleetView) placeSites(sites []*kdumgrv1.Site, mayAct bool) {
	v.SiteCount, v.Compact = len(sites), len(sites) > maxTiles
	byName := map[string]*waveView{}
	for _, wave := range v.Fleet.GetWaves() {
		byName[wave.GetName()] = newWaveView(v.Fleet, wave, mayAct)
		v.Waves = append(v.Waves, byName[wave.GetName()])
	}
	byTone := map[tone][]tile{}
	for _, site := range sites {
		// A fleet's status lists only its first waves, and a site that is no longer selected has none.
		if byName[site.GetWave()] == nil {
			byName[site.GetWave()] = &waveView{Name: cmp.Or(site.GetWave(), "No longer selected")}
			v.Waves = append(v.Waves, byName[site.GetWave()])
		}
		t, wave := siteTile(v.Fleet, site), byName[site.GetWave()]
		wave.Sites = append(wave.Sites, t)
		if !slices.Contains(v.Legend, t.Badge) {
			v.Legend = append(v.Legend, t.Badge)
		}
		byTone[t.Badge.Tone] = append(byTone[t.Badge.Tone], t)
	}
	if v.Filters.IsSet() || len(sites) == 0 {
		v.Waves = slices.DeleteFunc(v.Waves, func(wave *waveView) bool { return len(wave.Sites) == 0 })
	}
	troubled := slices.Concat(byTone[bad], byTone[warn])
	v.Troubled = troubled[:min(len(troubled), maxTroubled)]
	v.MoreTroubled = len(troubled) - len(v.Troubled)
}

func newWaveView(fleet *kdumgrv1.Fleet, wave *kdumgrv1.WaveStatus, mayAct bool) *waveView {
	view := &waveView{Name: wave.GetName(), Badge: badgeOf(wave.GetState())}
	if wave.GetState() == kdumgrv1.WaveState_WAVE_STATE_RUNNING && (fleet.GetState() == fleetHalted || fleet.GetState() == fleetPaused) {
		view.Badge = badgeOf(fleet.GetState())
	}
	var notes []string
	for _, counted := range siteCounts(wave.GetSitesByState()) {
		notes = append(notes, counted.Word)
	}
	if wave.GetApprovedBy() != "" {
		notes = append(notes, "approved by "+wave.GetApprovedBy())
	} else if needsApproval(wave) {
		notes = append(notes, "needs an approval")
		if mayAct {
			view.ApproveURL = approveURL(fleet, wave.GetName())
		}
	}
	view.Note = strings.Join(notes, " · ")
	return view
}

func needsApproval(wave *kdumgrv1.WaveStatus) bool {
	isAhead := wave.GetState() == kdumgrv1.WaveState_WAVE_STATE_WAITING || wave.GetState() == kdumgrv1.WaveState_WAVE_STATE_AWAITING_APPROVAL
	return isAhead && wave.GetApproval() && wave.GetApprovedBy() == ""
}

func approveURL(fleet *kdumgrv1.Fleet, wave string) string {
	return fleetURL(fleet.GetName()) + "/approve?wave=" + url.QueryEscape(wave)
}

// siteTile shows a site's state, unless that state would hide a fault of the site's instance.
func siteTile(fleet *kdumgrv1.Fleet, site *kdumgrv1.Site) tile {
	observed := site.GetObserved()
	t := tile{
		ID: site.GetClusterId(), URL: siteURL(fleet.GetName(), site.GetClusterId()), Version: observed.GetChartVersion(),
		Badge: badgeOf(site.GetState()), Cause: site.GetMessage(),
	}
	if site.GetState() != siteCurrent && site.GetState() != siteWaiting {
		return t
	}
	switch {
	case isBroken(observed):
		t.Badge, t.Cause = degradedBadge.saying(wordOf(observed.GetCondition())), observed.GetMessage()
	case observed.GetDrifted():
		t.Badge, t.Cause = driftedBadge, observed.GetMessage()
	case site.GetChangedDirectly():
		t.Badge, t.Cause = driftedBadge.saying("changed"), "the release was changed outside the fleet"
	}
	return t
}

// versionShares returns the versions that the sites run, the most common first. The target is listed even if no site runs it yet.
func versionShares(fleet *kdumgrv1.Fleet) (shares []versionShare) {
	total := 0
	for _, sites := range fleet.GetSitesByChartVersion() {
		total += int(sites)
	}
	for version, sites := range fleet.GetSitesByChartVersion() {
		shares = append(shares, versionShare{Version: version, Sites: int(sites), Total: total, IsTarget: version == fleet.GetChartVersion()})
	}
	if total > 0 && fleet.GetSitesByChartVersion()[fleet.GetChartVersion()] == 0 {
		shares = append(shares, versionShare{Version: fleet.GetChartVersion(), Total: total, IsTarget: true})
	}
	slices.SortFunc(shares, func(a, b versionShare) int {
		return cmp.Or(cmp.Compare(b.Sites, a.Sites), cmp.Compare(a.Version, b.Version))
	})
	return shares
}

func waitsForOperator(fleet *kdumgrv1.Fleet) bool {
	return fleet.GetWaitingFor() == kdumgrv1.WaitReason_WAIT_REASON_OPERATOR
}

func waitsForPerson(fleet *kdumgrv1.Fleet) bool {
	return slices.Contains([]kdumgrv1.FleetState{fleetAwaitingApproval, fleetPaused, fleetHalted}, fleet.GetState()) ||
		waitsForOperator(fleet) || fleet.GetWaitingFor() == kdumgrv1.WaitReason_WAIT_REASON_OFFLINE_SITES
}

// rolloutBadge gives a fleet's state, unless that state would hide that the rollout waits for a person.
func rolloutBadge(fleet *kdumgrv1.Fleet) badge {
	state := badgeOf(fleet.GetState())
	if waitsForPerson(fleet) && (state.Tone == good || state.Tone == busy) {
		return approvalBadge.saying("blocked")
	}
	return state
}

func canResume(fleet *kdumgrv1.Fleet) bool {
	return fleet.GetState() == fleetPaused || fleet.GetState() == fleetHalted || fleet.GetState() == fleetComplete && waitsForOperator(fleet)
}

func canPause(fleet *kdumgrv1.Fleet) bool {
	return slices.Contains([]kdumgrv1.FleetState{fleetRollingOut, fleetAwaitingApproval, fleetComplete}, fleet.GetState())
}

var waitHeadlines = map[kdumgrv1.WaitReason]string{
	kdumgrv1.WaitReason_WAIT_REASON_SITES:         "Waiting for sites to be changed",
	kdumgrv1.WaitReason_WAIT_REASON_SOAK:          "Waiting for the soak to end",
	kdumgrv1.WaitReason_WAIT_REASON_WINDOW:        "Waiting for a maintenance window",
	kdumgrv1.WaitReason_WAIT_REASON_OFFLINE_SITES: "Waiting for offline sites. To go on without a site, hold it",
	kdumgrv1.WaitReason_WAIT_REASON_APPROVAL:      "Waiting for an approval",
	kdumgrv1.WaitReason_WAIT_REASON_OPERATOR:      "Waiting for an operator",
}

func headlineOf(fleet *kdumgrv1.Fleet) string {
	switch fleet.GetState() {
	case fleetHalted:
		return "Halted. Apply a fix, roll back, or resume to accept the failures"
	case fleetPaused:
		return "Paused. No further site starts until the fleet is resumed"
	case fleetComplete:
		return cmp.Or(waitHeadlines[fleet.GetWaitingFor()], "The rollout is complete")
	default:
		return cmp.Or(waitHeadlines[fleet.GetWaitingFor()], "The fleet is "+wordOf(fleet.GetState()))
	}
}

func fleetActions(fleet *kdumgrv1.Fleet, canRollBack bool) (actions []link) {
	base := fleetURL(fleet.GetName())
	if fleet.GetState() == fleetAwaitingApproval {
		actions = append(actions, link{Text: "Approve " + fleet.GetWave(), URL: approveURL(fleet, fleet.GetWave()), Current: true})
	}
	if canResume(fleet) {
		actions = append(actions, link{Text: "Resume", URL: base + "/resume", Current: fleet.GetState() == fleetPaused})
	}
	if canPause(fleet) {
		actions = append(actions, link{Text: "Pause", URL: base + "/pause"})
	}
	if canRollBack {
		actions = append(actions, link{Text: "Roll back", URL: base + "/rollback"})
	}
	return actions
}
