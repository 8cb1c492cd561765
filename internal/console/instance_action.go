package console

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// beginInstancePlan checks the caller's role, and reads the revision that the plan is for.
func beginInstancePlan(r *request, p *plan, verb string) (*kdumgrv1.StatusResponse, error) {
	target := r.target()
	if err := r.requireRole(operator, target.GetClusterId()); err != nil {
		return nil, err
	}
	p.Back.Text = fmt.Sprintf("%s/%s on %s", target.GetNamespace(), target.GetName(), target.GetClusterId())
	p.Title = verb + " " + p.Back.Text
	live, err := r.status(false)
	p.revision = live.GetInstance().GetRevision()
	if op := live.GetOperation(); op != nil {
		p.Warnings = append(p.Warnings, operationTitle(op)+" is under way. No other change is accepted until it has ended.")
	}
	return live, err
}

func (c confirmed) options() *kdumgrv1.Options { return &kdumgrv1.Options{Description: c.why} }

func rollbackRequest(r *request, revision, expected int32) *kdumgrv1.RollbackRequest {
	target := r.target()
	return &kdumgrv1.RollbackRequest{
		ClusterId: target.GetClusterId(), Namespace: target.GetNamespace(), Name: target.GetName(), Revision: revision, ExpectedRevision: expected,
	}
}

func planRollback(r *request, p *plan) error {
	if _, err := beginInstancePlan(r, p, "Roll back"); err != nil {
		return err
	}
	history, err := r.history()
	if err != nil {
		return err
	}
	options := []option{{"", "the previous good one"}}
	for _, earlier := range history {
		if earlier.GetRevision() != p.revision {
			options = append(options, revisionOption(earlier.GetRevision(), earlier.GetChartName(), earlier.GetChartVersion(), earlier.GetDescription()))
		}
	}
	req := rollbackRequest(r, p.options.number("revision", p.options.choice("revision", "To revision", options...)), p.revision)
	if p.options.err != nil {
		return p.options.err
	}
	req.ValidateOnly = true
	resp, err := r.API.Rollback(r.Context(), req)
	if err != nil {
		return err
	}
	target := "the last good revision with other content"
	if req.GetRevision() != 0 {
		target = fmt.Sprint("revision ", req.GetRevision())
	}
	p.say("The manifest of %s is deployed again, as revision %d. The chart's rollback hooks run.", target, p.revision+1)
	p.say("If the objects do not become ready, the rollback is undone.")
	p.addChanges(resp)
	p.Button, p.AsksWhy = "Roll back", true
	return nil
}

func rollBack(r *request, c confirmed) (string, error) {
	req := rollbackRequest(r, c.number("revision", c.text("revision", "", "")), c.revision)
	if c.err != nil {
		return "", c.err
	}
	req.RequestId, req.Async, req.Options = c.requestID, true, c.options()
	return followOperation(r.API.Rollback(r.Context(), req))
}

// scaleRequest leaves Replicas unset if the form has no count.
func scaleRequest(r *request, f *form, expected int32) *kdumgrv1.ScaleRequest {
	target := r.target()
	req := &kdumgrv1.ScaleRequest{
		ClusterId: target.GetClusterId(), Namespace: target.GetNamespace(), Name: target.GetName(), ExpectedRevision: expected,
		Resource: f.text("resource", "Path in the values", "empty for the top level"),
	}
	if replicas := f.text("replicas", "Replicas", ""); replicas != "" {
		req.Replicas = new(f.number("replicas", replicas))
	}
	return req
}

func planScale(r *request, p *plan) error {
	if _, err := beginInstancePlan(r, p, "Scale"); err != nil {
		return err
	}
	req := scaleRequest(r, p.options, p.revision)
	if p.options.err != nil {
		return p.options.err
	}
	if req.Replicas == nil {
		return offerCounts(r, p)
	}
	current, err := r.API.GetScale(r.Context(),
		&kdumgrv1.GetScaleRequest{ClusterId: req.GetClusterId(), Namespace: req.GetNamespace(), Name: req.GetName(), Resource: req.GetResource()})
	if err != nil {
		return err
	}
	req.ValidateOnly = true
	resp, err := r.API.Scale(r.Context(), req)
	if err != nil {
		return err
	}
	p.say("The value %s goes from %d to %d, in an upgrade. If the changed objects do not become ready, it is undone.",
		current.GetKey(), current.GetReplicas(), req.GetReplicas())
	p.addChanges(resp)
	p.Button, p.AsksWhy = fmt.Sprint("Scale to ", req.GetReplicas()), true
	return nil
}

// offerCounts says which replica counts the values have.
func offerCounts(r *request, p *plan) error {
	target := r.target()
	resp, err := r.API.GetValues(r.Context(),
		&kdumgrv1.GetValuesRequest{ClusterId: target.GetClusterId(), Namespace: target.GetNamespace(), Name: target.GetName(), All: true})
	if err != nil {
		return err
	}
	p.say("Nothing yet. Enter the new count, and show the plan.")
	const maxShown = 30
	counts := replicaCounts(json.RawMessage(resp.GetValues()), nil)
	for _, found := range counts[:min(len(counts), maxShown)] {
		p.say("%s", found)
	}
	return nil
}

// replicaCounts describes the counts that Scale could set in the values at a path.
func replicaCounts(values json.RawMessage, path []string) (found []string) {
	const maxDepth = 4
	var keys map[string]json.RawMessage
	if len(path) > maxDepth || json.Unmarshal(values, &keys) != nil {
		return nil
	}
	for _, key := range []string{"replicaCount", "replicas"} {
		var replicas *int32
		if json.Unmarshal(keys[key], &replicas) == nil && replicas != nil {
			found = append(found, fmt.Sprintf("The count at %s is now %d.", cmp.Or(strings.Join(path, "."), "the top level"), *replicas))
			break
		}
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		found = append(found, replicaCounts(keys[key], append(slices.Clip(path), key))...)
	}
	return found
}

func scale(r *request, c confirmed) (string, error) {
	req := scaleRequest(r, c.form, c.revision)
	if c.err != nil {
		return "", c.err
	}
	req.RequestId, req.Async, req.Options = c.requestID, true, c.options()
	return followOperation(r.API.Scale(r.Context(), req))
}

func healRequest(r *request, restart string, expected int32) *kdumgrv1.HealRequest {
	target := r.target()
	return &kdumgrv1.HealRequest{
		ClusterId: target.GetClusterId(), Namespace: target.GetNamespace(), Name: target.GetName(), ExpectedRevision: expected,
		Restart: strings.Fields(restart),
	}
}

func planHeal(r *request, p *plan) error {
	live, err := beginInstancePlan(r, p, "Heal")
	if err != nil {
		return err
	}
	options := []option{{"", "no workload"}}
	for _, resource := range live.GetResources() {
		if slices.Contains([]string{"Deployment", "StatefulSet", "DaemonSet"}, resource.GetKind()) {
			name := resource.GetKind() + "/" + resource.GetName()
			options = append(options, option{name, name})
		}
	}
	req := healRequest(r, p.options.choice("restart", "Also restart", options...), p.revision)
	if p.options.err != nil {
		return p.options.err
	}
	req.ValidateOnly = true
	resp, err := r.API.Heal(r.Context(), req)
	if err != nil {
		return err
	}
	if len(resp.GetChanges()) == 0 && len(req.GetRestart()) == 0 {
		p.say("Nothing: the cluster has what the release says. You can still choose a workload to restart.")
		p.Warnings = append(p.Warnings, resp.GetWarnings()...)
		return nil
	}
	p.say("Objects that were edited or deleted are restored from the release. No hook runs, and a heal that fails is not undone.")
	for _, workload := range req.GetRestart() {
		p.say("The pods of %s are replaced.", workload)
	}
	p.addChanges(resp)
	p.Button, p.AsksWhy = "Heal", true
	return nil
}

func heal(r *request, c confirmed) (string, error) {
	req := healRequest(r, c.text("restart", "", ""), c.revision)
	if c.err != nil {
		return "", c.err
	}
	req.RequestId, req.Async, req.Options = c.requestID, true, c.options()
	return followOperation(r.API.Heal(r.Context(), req))
}

func planTest(r *request, p *plan) error {
	live, err := beginInstancePlan(r, p, "Test")
	if err != nil {
		return err
	}
	for _, hook := range live.GetHooks() {
		if slices.Contains(hook.GetEvents(), "test") {
			p.say("%s %s is created in the cluster, in place of any from an earlier run.", hook.GetKind(), hook.GetName())
		}
	}
	if len(p.Effects) == 0 {
		p.say("Nothing: the chart has no tests.")
		return nil
	}
	p.say("kdumgr waits for each test, and shows its result and its log. No revision is written.")
	p.Button = "Run the tests"
	return nil
}

func runTests(r *request, c confirmed) (string, error) {
	target := r.target()
	return followOperation(r.API.Test(r.Context(), &kdumgrv1.TestRequest{
		ClusterId: target.GetClusterId(), Namespace: target.GetNamespace(), Name: target.GetName(),
		ExpectedRevision: c.revision, RequestId: c.requestID, Async: true,
	}))
}
