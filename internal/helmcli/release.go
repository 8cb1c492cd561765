package helmcli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// chartValues is a tree of a chart's values. As in Helm, its numbers are floats.
type chartValues = map[string]any

// release has the fields of Helm's release, in Helm's order and with its names.
type release struct {
	Name      string          `json:"name,omitempty"`
	Info      releaseInfo     `json:"info"`
	Chart     json.RawMessage `json:"chart,omitempty"`
	Config    chartValues     `json:"config,omitempty"`
	Manifest  string          `json:"manifest,omitempty"`
	Hooks     []hook          `json:"hooks,omitempty"`
	Version   int32           `json:"version,omitempty"`
	Namespace string          `json:"namespace,omitempty"`

	instance  *kdumgrv1.Instance
	allValues chartValues
}

type releaseInfo struct {
	FirstDeployed helmTime `json:"first_deployed"`
	LastDeployed  helmTime `json:"last_deployed"`
	Deleted       helmTime `json:"deleted"`
	Description   string   `json:"description,omitempty"`
	Status        string   `json:"status,omitempty"`
	Notes         string   `json:"notes,omitempty"`
}

type hook struct {
	Name              string   `json:"name,omitempty"`
	Kind              string   `json:"kind,omitempty"`
	Path              string   `json:"path,omitempty"`
	Manifest          string   `json:"manifest,omitempty"`
	Events            []string `json:"events,omitempty"`
	LastRun           hookRun  `json:"last_run"`
	Weight            int64    `json:"weight,omitempty"`
	DeletePolicies    []string `json:"delete_policies,omitempty"`
	OutputLogPolicies []string `json:"output_log_policies,omitempty"`
}

type hookRun struct {
	StartedAt   helmTime `json:"started_at"`
	CompletedAt helmTime `json:"completed_at"`
	Phase       string   `json:"phase"`
}

func (h hook) isTest() bool { return slices.Contains(h.Events, "test") }

func newRelease(from *kdumgrv1.Release) (*release, error) {
	instance, rendered := from.GetInstance(), from.GetRendered()
	r := &release{
		Name: instance.GetName(), Namespace: instance.GetNamespace(), Version: instance.GetRevision(),
		Info: releaseInfo{
			FirstDeployed: helmTimeOf(instance.GetCreateTime()), LastDeployed: helmTimeOf(instance.GetUpdateTime()),
			Deleted: helmTimeOf(from.GetDeleteTime()), Description: instance.GetDescription(), Status: statusOf(instance),
			Notes: rendered.GetNotes(),
		},
		Chart: json.RawMessage(from.GetChart()), Manifest: rendered.GetManifest(), Hooks: hooksOf(rendered), instance: instance,
	}
	decode := func(text string, into *chartValues) error { return json.Unmarshal([]byte(cmp.Or(text, "null")), into) }
	if err := errors.Join(decode(from.GetValues(), &r.Config), decode(from.GetAllValues(), &r.allValues)); err != nil {
		return nil, fmt.Errorf("the release's values cannot be read: %w", err)
	}
	return r, nil
}

func hooksOf(rendered *kdumgrv1.Rendered) (hooks []hook) {
	for _, h := range rendered.GetHooks() {
		hooks = append(hooks, hook{
			Name: h.GetName(), Kind: h.GetKind(), Path: h.GetPath(), Manifest: h.GetManifest(), Events: h.GetEvents(),
			LastRun: hookRun{StartedAt: helmTimeOf(h.GetStartTime()), CompletedAt: helmTimeOf(h.GetEndTime()), Phase: h.GetPhase()},
			Weight:  h.GetWeight(), DeletePolicies: h.GetDeletePolicies(), OutputLogPolicies: h.GetOutputLogPolicies(),
		})
	}
	return hooks
}

// releaseParts are the parts of a release that cost more to read.
type releaseParts struct{ chart, allValues bool }

// readRelease reads a revision or, for 0, the newest.
func (s *session) readRelease(name string, revision int32, parts releaseParts) (*release, error) {
	c, err := s.cluster()
	if err != nil {
		return nil, err
	}
	resp, err := c.GetRelease(s.ctx, &kdumgrv1.GetReleaseRequest{
		ClusterId: c.id, CredentialsId: c.credentialsID, Namespace: c.namespace, Name: name, Revision: revision,
		IncludeChart: parts.chart, IncludeAllValues: parts.allValues, RevealSecrets: true,
	})
	if blamedField(err) == "name" {
		return nil, inHelmsWords("releaseContent: Release name is invalid: "+name, err)
	}
	if err != nil {
		return nil, explain(err)
	}
	return newRelease(resp.GetRelease())
}

// releaseView says which lines the text of a release has, besides those that it always has.
type releaseView struct{ chart, description, values, manifest, hideNotes bool }

func (s *session) printRelease(r *release, format outputFormat, view releaseView) error {
	return printAs(s, format, r, func() string { return r.text(view) })
}

func (r *release) text(view releaseView) string {
	var out strings.Builder
	fmt.Fprintf(&out, "NAME: %s\n", r.Name)
	if !r.Info.LastDeployed.IsZero() {
		fmt.Fprintf(&out, "LAST DEPLOYED: %s\n", r.Info.LastDeployed.Format(time.ANSIC))
	}
	fmt.Fprintf(&out, "NAMESPACE: %s\nSTATUS: %s\nREVISION: %d\n", r.Namespace, r.Info.Status, r.Version)
	if view.chart {
		fmt.Fprintf(&out, "CHART: %s\nVERSION: %s\nAPP_VERSION: %s\n",
			r.instance.GetChartName(), r.instance.GetChartVersion(), r.instance.GetAppVersion())
	}
	if view.description {
		fmt.Fprintf(&out, "DESCRIPTION: %s\n", r.Info.Description)
	}
	out.WriteString(r.testsText())
	if view.values {
		fmt.Fprintf(&out, "USER-SUPPLIED VALUES:\n%s\nCOMPUTED VALUES:\n%s\n", valuesText(r.Config), valuesText(r.allValues))
	}
	if view.manifest {
		fmt.Fprintf(&out, "HOOKS:\n%sMANIFEST:\n%s\n", hooksText(r.Hooks), r.Manifest)
	}
	if r.Info.Notes != "" && !view.hideNotes {
		fmt.Fprintf(&out, "NOTES:\n%s\n", strings.TrimSpace(r.Info.Notes))
	}
	return out.String()
}

func (r *release) testsText() string {
	if !slices.ContainsFunc(r.Hooks, hook.isTest) {
		return "TEST SUITE: None\n"
	}
	var out strings.Builder
	for _, h := range r.Hooks {
		if run := h.LastRun; h.isTest() && !run.StartedAt.IsZero() {
			fmt.Fprintf(&out, "TEST SUITE:     %s\nLast Started:   %s\nLast Completed: %s\nPhase:          %s\n",
				h.Name, run.StartedAt.Format(time.ANSIC), run.CompletedAt.Format(time.ANSIC), run.Phase)
		}
	}
	return out.String()
}

// sourceLine starts each document that Helm has rendered. The template's path follows it.
const sourceLine = "---\n# Source: "

func hooksText(hooks []hook) string {
	var out strings.Builder
	for _, h := range hooks {
		fmt.Fprintf(&out, "%s%s\n%s\n", sourceLine, h.Path, h.Manifest)
	}
	return out.String()
}

func valuesText(values chartValues) string {
	// The values were decoded from JSON, so they can be encoded.
	text, _ := yaml.Marshal(values)
	return string(text)
}
