// Package render turns a chart and values into a manifest, hooks and notes, with Helm's own engine
// and the checks that Helm's CLI and actions make around it. Its tasks run in a worker.
package render

import (
	"encoding/json"

	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/mask"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Request has a job's values, name, namespace, versions and post-rendering, and says whether it is an
// upgrade and whether it wants the subcharts' notes and the text of the CRDs.
type Request = worker.Message[*kdumgrv1.RenderRequest]

// Job is a chart to render.
type Job struct {
	// Archive is the chart. Without one, it is Earlier's.
	Archive  []byte
	Request  Request
	Revision int
	Previous Previous
	// APIs is what the cluster serves. Without one there is no `lookup`.
	APIs *kube.APIs
	// ExpectCRDs has templates see the kinds of the chart's CRDs as served, and UpdateCRDs at the
	// chart's versions even if the cluster has others.
	ExpectCRDs, UpdateCRDs bool
	// StackInit is whether the chart is a stack's init.
	StackInit bool
	// ForStorage asks for the chart and the values as a release's record keeps them.
	ForStorage bool
}

// Output is what a chart renders.
type Output struct {
	Manifest []manifest.Manifest
	Hooks    []*release.Hook
	Notes    string
	// CRDFiles are the files in the enabled charts' crds/, with include_crds. CRDs are the objects in
	// them, with ExpectCRDs.
	CRDFiles []manifest.Manifest
	CRDs     []manifest.Document
	// Chart and Values are set with ForRecord.
	Chart, Values json.RawMessage
	// Sensitive has the keys that are sensitive from now on, and Secrets their values.
	Sensitive values.Keys
	Secrets   []string
	Warnings  []string
}

// Task renders a chart. Its errors have the sensitive values masked.
var Task = worker.Task[Job, Output]{Name: "render", Run: func(env worker.Env, job Job) (Output, error) {
	var out Output
	err := out.fill(env, job)
	if err == nil {
		return out, nil
	}
	var masker mask.Masker
	masker.AddValues(out.Secrets...)
	masked := kdu.AsError(err)
	masked.Message = kdu.Shorten(masker.Text(masked.Message), 1<<20)
	return Output{}, masked
}}

// CheckValues refuses layers that cannot be read.
var CheckValues = worker.Task[Request, bool]{Name: "check values", Run: func(env worker.Env, req Request) (bool, error) {
	_, err := values.Merge(req.M.GetValues(), env.Limits.ValuesDepth)
	return err == nil, err
}}

func (out *Output) warn(text string) { out.Warnings = append(out.Warnings, text) }

func (out *Output) fill(env worker.Env, job Job) error {
	merged, err := values.Merge(job.Request.M.GetValues(), env.Limits.ValuesDepth)
	if err != nil {
		return err
	}
	out.Warnings, out.Sensitive = merged.Warnings, merged.Sensitive.With(job.Previous.Sensitive)
	// If these cannot be read and are needed, prepare says so.
	earlier, _ := values.FromJSON(job.Previous.Values)
	out.Secrets = append(out.Sensitive.In(merged.Values), out.Sensitive.In(earlier)...)

	var c *loaded
	if job.Archive != nil {
		c, err = load(job.Archive, env.Limits, out.warn)
	} else {
		c, err = fromRecord(job.Previous.Chart, job.Previous.Manifest)
	}
	if err != nil {
		return err
	}
	if err := c.prepare(merged.Values, job.Previous); err != nil {
		return err
	}
	if job.APIs, err = c.takeCRDs(job, out); err != nil {
		return err
	}
	if err := c.render(env, job, out); err != nil || !job.ForStorage {
		return err
	}
	if out.Chart, err = json.Marshal(c.chart); err == nil && len(c.given) > 0 {
		out.Values, err = json.Marshal(c.given)
	}
	return err
}

// takeCRDs gives the output the CRDs that the job asks for, and returns the APIs that templates see.
func (c *loaded) takeCRDs(job Job, out *Output) (apis *kube.APIs, err error) {
	var files []manifest.Manifest
	for _, crd := range c.chart.CRDObjects() {
		files = append(files, manifest.Manifest{Source: crd.Filename, Text: string(crd.File.Data)})
	}
	if job.Request.M.GetIncludeCrds() {
		out.CRDFiles = files
	}
	if apis = job.APIs; job.ExpectCRDs {
		out.CRDs, err = manifest.ParseAll(files)
	}
	for _, document := range out.CRDs {
		if document.Body.GroupVersionKind().GroupKind() == kube.CRDs.GroupKind() {
			apis, _ = apis.WithCRD(document.Body, job.UpdateCRDs)
		}
	}
	return apis, err
}
