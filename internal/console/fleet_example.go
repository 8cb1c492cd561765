package console

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"sigs.k8s.io/yaml"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maxExampleSites is how many sites a plan asks for an example.
const maxExampleSites = 3

// example is what a fleet's newest revision has changed on one site.
type example struct {
	Site, Note string
	Changes    []*kdumgrv1.Change
}

// addExample shows what the fleet's newest revision has changed on a site that has it already. The API has no dry run for a revision
// that is being rolled out, because that needs the fleet's file.
func addExample(r *request, p *plan, fleet *kdumgrv1.Fleet) error {
	sites, _, err := r.sites(&kdumgrv1.ListSitesRequest{States: []kdumgrv1.SiteState{siteCurrent}})
	if err != nil {
		return err
	}
	revisions, err := r.fleetRevisions()
	if err != nil || len(revisions) == 0 {
		return err
	}
	sites = slices.DeleteFunc(sites, (*kdumgrv1.Site).GetChangedDirectly)
	cause := "no site runs this revision yet"
	for _, site := range sites[:min(len(sites), maxExampleSites)] {
		target := &kdumgrv1.Instance{ClusterId: site.GetClusterId(), Namespace: site.GetNamespace(), Name: fleet.GetReleaseName()}
		p.Example, err = readExample(r, target, revisions[0])
		switch {
		case err != nil:
			cause = fmt.Sprintf("the release on %s cannot be read (%s)", site.GetClusterId(), problemOf(err).Message)
		case p.Example == nil:
			cause = "this revision has changed nothing on " + site.GetClusterId()
		default:
			return nil
		}
	}
	p.Warnings = append(p.Warnings, "There is no diff to show, because "+cause+". For the diff of each site, run kdumgr fleet plan with the fleet's file.")
	return nil
}

// readExample compares a release with its last deployed revision before a fleet's revision. It returns nil if they are the same revision.
func readExample(r *request, target *kdumgrv1.Instance, since *kdumgrv1.FleetRevision) (*example, error) {
	r, cancel := r.withTimeout(clusterTimeout)
	defer cancel()
	history, err := r.history(target)
	if err != nil {
		return nil, err
	}
	isEarlier := func(revision *kdumgrv1.Instance) bool {
		return revision.GetUpdateTime().AsTime().Before(since.GetCreateTime().AsTime())
	}
	if len(history) == 0 || isEarlier(history[0]) {
		return nil, nil
	}
	found := &example{Site: target.GetClusterId(), Note: "The site has no earlier revision to compare with."}
	var before map[objectName]string
	if i := slices.IndexFunc(history, func(revision *kdumgrv1.Instance) bool {
		return isEarlier(revision) && revision.GetState() == kdumgrv1.InstanceState_INSTANCE_STATE_SUPERSEDED
	}); i >= 0 {
		found.Note = fmt.Sprintf("The site ran %s %s before.", history[i].GetChartName(), history[i].GetChartVersion())
		if before, err = r.manifestOf(target, history[i].GetRevision()); err != nil {
			return nil, err
		}
	}
	after, err := r.manifestOf(target, history[0].GetRevision())
	if err != nil {
		return nil, err
	}
	found.Changes = compareManifests(before, after)
	return found, nil
}

type objectName struct{ kind, namespace, name string }

// manifestOf returns the masked YAML of each object in a release's revision.
func (r *request) manifestOf(target *kdumgrv1.Instance, revision int32) (map[objectName]string, error) {
	resp, err := r.API.GetRelease(r.Context(),
		&kdumgrv1.GetReleaseRequest{ClusterId: target.GetClusterId(), Namespace: target.GetNamespace(), Name: target.GetName(), Revision: revision})
	return splitManifest(resp.GetRelease().GetRendered().GetManifest()), err
}

// splitManifest writes each object again with sorted keys, so that its diff looks like that of a dry run.
func splitManifest(manifest string) map[objectName]string {
	objects := map[objectName]string{}
	for text := range strings.SplitSeq(manifest, "\n---\n") {
		var head struct {
			Kind     string
			Metadata struct{ Namespace, Name string }
		}
		// Masking can leave text that is not YAML. That text is compared as it is, so that no change is hidden.
		if yaml.Unmarshal([]byte(text), &head) != nil {
			objects[objectName{kind: "Other objects"}] += text + "\n"
			continue
		}
		if sorted, err := yaml.JSONToYAML([]byte(text)); err == nil {
			text = string(sorted)
		}
		if head.Kind != "" {
			objects[objectName{head.Kind, head.Metadata.Namespace, head.Metadata.Name}] += text
		}
	}
	return objects
}

func compareManifests(before, after map[objectName]string) (changes []*kdumgrv1.Change) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.SortFunc(names, func(a, b objectName) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.name, b.name))
	})
	for _, object := range slices.Compact(names) {
		action := kdumgrv1.ChangeAction_CHANGE_ACTION_UPDATE
		switch {
		case before[object] == after[object]:
			continue
		case before[object] == "":
			action = kdumgrv1.ChangeAction_CHANGE_ACTION_CREATE
		case after[object] == "":
			action = kdumgrv1.ChangeAction_CHANGE_ACTION_DELETE
		}
		changes = append(changes, &kdumgrv1.Change{
			Kind: object.kind, Namespace: object.namespace, Name: object.name, Action: action,
			Diff: udiff.Unified("before", "after", before[object], after[object]),
		})
	}
	return changes
}
