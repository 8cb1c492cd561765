package fleet

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/monitor"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maxParallelPlans is how many sites one call plans at a time. Most of that time is spent waiting for clusters.
const maxParallelPlans = 64

// planner collects the plans of a fleet's sites. It is safe for concurrent use.
type planner struct {
	*Service
	planRequest

	mu     sync.Mutex
	plan   *kdumgrv1.FleetPlan
	groups grouper
}

// planRequest says what to plan in a world.
type planRequest struct {
	// spec has the values of the world's newest revision, and archive is its chart.
	spec          *rollout.Spec
	archive       *kdu.Blob
	revealSecrets bool
	// onlyWave leaves out the other waves and their sites, unless it is empty.
	onlyWave string
}

// plan asks each reachable site what the world's newest revision, or its deletion, would do.
func (s *Service) plan(ctx context.Context, w rollout.World, req planRequest) (*kdumgrv1.FleetPlan, error) {
	waves, sites := rollout.Preview(w)
	if req.onlyWave != "" {
		waves = slices.DeleteFunc(waves, func(wave *kdumgrv1.PlannedWave) bool { return wave.GetName() != req.onlyWave })
		sites = slices.DeleteFunc(sites, func(site rollout.SitePreview) bool { return site.Wave != req.onlyWave })
	}
	p := &planner{Service: s, planRequest: req, plan: &kdumgrv1.FleetPlan{Waves: waves}}
	if revisions := w.Fleet.GetRevisions(); w.Fleet.Deletion == nil {
		p.plan.Revision = revisions[len(revisions)-1].GetRevision()
		if p.plan.GetRevision().GetRollbackTo() == 0 {
			p.plan.Window = req.spec.Request.GetRollout().GetWindow()
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxParallelPlans)
	for _, site := range sites {
		group.Go(func() error { return p.addSite(ctx, site) })
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	plan := p.plan
	plan.Groups = p.groups.sorted()
	for _, ids := range [][]string{plan.Unchanged, plan.Offline, plan.Drifted, plan.Held, plan.Unselected, plan.Failed} {
		slices.Sort(ids)
	}
	slices.SortFunc(plan.Failing, func(a, b *kdumgrv1.SiteFailure) int { return cmp.Compare(a.GetClusterId(), b.GetClusterId()) })
	return plan, nil
}

func (p *planner) list(ids *[]string, site rollout.SitePreview) {
	p.mu.Lock()
	defer p.mu.Unlock()
	*ids = append(*ids, string(site.ID))
}

func (p *planner) addSite(ctx context.Context, site rollout.SitePreview) error {
	var err error
	switch {
	case site.Intent == rollout.IsHeld:
		p.list(&p.plan.Held, site)
	case site.Intent == rollout.IsUnselected:
		p.list(&p.plan.Unselected, site)
	case site.Intent == rollout.HasFailed:
		p.list(&p.plan.Failed, site)
	case site.Intent == rollout.IsBlocked:
		err = kdu.Errorf(kdu.InvalidArgument, "%s", site.Problem)
	case monitor.IsDown(site.Connection):
		p.list(&p.plan.Offline, site)
	case site.Intent == rollout.ToUninstall:
		err = p.addUninstall(ctx, site)
	case site.Intent == rollout.ToDeploy:
		err = p.addDeployment(ctx, site)
	default:
		err = p.addCurrent(ctx, site)
	}
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	failure := kdu.AsError(err)
	switch {
	case failure.Reason == kdu.Internal, failure.Reason == kdu.StoreUnavailable, failure.Reason == kdu.MemoryFull:
		return err
	case isOffline(failure.Reason):
		p.list(&p.plan.Offline, site)
	default:
		// The namespace stays empty if it cannot be found out.
		target, _ := p.Lifecycle.LocateSite(ctx, siteOf(p.spec.Request, site.ID, site.Site))
		p.mu.Lock()
		defer p.mu.Unlock()
		p.plan.Failing = append(p.plan.Failing, &kdumgrv1.SiteFailure{ClusterId: string(site.ID), Namespace: target.Namespace, Error: failure.Proto()})
	}
	return nil
}

// noteDrift lists a site as drifted if it is.
func (p *planner) noteDrift(ctx context.Context, site rollout.SitePreview, target kdu.Target) error {
	seen, reachable, err := p.Monitor.Inspect(ctx, target)
	if err == nil && !reachable {
		err = kdu.Errorf(kdu.ClusterUnreachable, "%s", seen.Message)
	}
	if seen.Drift != "" {
		p.list(&p.plan.Drifted, site)
	}
	return err
}

func (p *planner) addCurrent(ctx context.Context, site rollout.SitePreview) error {
	if site.Site.GetRevision() != 0 {
		if err := p.noteDrift(ctx, site, siteOf(p.spec.Request, site.ID, site.Site).Target); err != nil {
			return err
		}
	}
	p.list(&p.plan.Unchanged, site)
	return nil
}

func (p *planner) addDeployment(ctx context.Context, site rollout.SitePreview) error {
	fleet := p.spec.Request
	instance, req := siteOf(fleet, site.ID, site.Site), upgradeOf(fleet, site.ID, p.spec.Layers(site.Inputs))
	instance.Member.Adopt, req.RevealSecrets = fleet.GetAdopt(), p.revealSecrets
	result, err := p.Lifecycle.DryRunSite(ctx, instance, req, p.archive)
	if err != nil {
		return err
	}
	group := &kdumgrv1.SiteGroup{
		Action: kdumgrv1.SiteAction_SITE_ACTION_INSTALL, Changes: result.Changes, LostValues: result.LostValues, Warnings: result.Warnings,
	}
	if !result.Installs {
		if err := p.noteDrift(ctx, site, result.Target); err != nil {
			return err
		}
		group.Action = kdumgrv1.SiteAction_SITE_ACTION_UPGRADE
	}
	if result.Unchanged {
		p.list(&p.plan.Unchanged, site)
		return nil
	}
	if result.Adopts {
		group.Action = kdumgrv1.SiteAction_SITE_ACTION_ADOPT
	}
	p.addToGroup(site, group)
	return nil
}

func (p *planner) addUninstall(ctx context.Context, site rollout.SitePreview) error {
	instance := siteOf(p.spec.Request, site.ID, site.Site)
	options := &kdumgrv1.Options{SkipHooks: p.spec.Request.GetOptions().GetSkipHooks()}
	result, err := p.Lifecycle.DryRunChildUninstall(ctx, instance.Member, instance.Target, options, p.revealSecrets)
	if err == nil {
		p.addToGroup(site, &kdumgrv1.SiteGroup{Action: kdumgrv1.SiteAction_SITE_ACTION_UNINSTALL, Changes: result.Changes, Warnings: result.Warnings})
	}
	return err
}

func (p *planner) addToGroup(site rollout.SitePreview, own *kdumgrv1.SiteGroup) {
	var labels []labelValue
	for _, path := range slices.Sorted(maps.Keys(p.spec.Request.GetLabelValues())) {
		labels = append(labels, labelValue{path, site.Labels[p.spec.Request.GetLabelValues()[path]]})
	}
	key := groupKey(own, labels)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.groups.add(key, string(site.ID), own)
}
