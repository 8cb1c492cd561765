// Package render turns a chart and values into a manifest, hooks and notes. It uses Helm's own engine, and
// makes the checks that Helm's CLI and actions make around the engine. Its tasks run in a worker process.
package render

import (
	"encoding/json"
	"time"

	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/mask"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Request carries a job's values, release name, namespace, Kubernetes and API versions, and post_render.
// Of its other fields, rendering reads only is_upgrade, subchart_notes, include_crds, helm_values, helm_version and
// skip_schema_validation.
type Request = worker.Message[*kdumgrv1.RenderRequest]

// Job is the input of a render.
type Job struct {
	// Archive is the chart. If it is nil, the chart in Previous is rendered.
	Archive  *kdu.Blob
	Request  Request
	Revision int
	Previous Previous
	// APIs is what the cluster serves. If it is nil, `lookup` finds nothing.
	APIs *kube.APIs
	// ExpectCRDs makes templates see the kinds of the chart's CRDs as if the cluster already served them.
	ExpectCRDs bool
	// UpdateCRDs makes templates see those kinds at the chart's versions, even if the cluster has other versions.
	UpdateCRDs bool
	// StackInit is whether the chart is a stack's init.
	StackInit bool
	// ForStorage asks for Output.Chart and Output.Values.
	ForStorage bool
	// NumberTypes overrides the types of numbers in the merged values.
	NumberTypes values.NumberTypes
	// SkipAdvice saves the second render that finds out whether a chart that fails needs the other engine.
	SkipAdvice bool
}

func (j Job) helmVersion() kdu.HelmVersion { return kdu.HelmVersion(j.Request.M.GetHelmVersion()) }

// Blob returns the archive, for the worker to stream.
func (j Job) Blob() *kdu.Blob { return j.Archive }

// Output is the result of a render.
type Output struct {
	Manifest []manifest.Manifest
	Hooks    []*release.Hook
	Notes    string
	// CRDFiles has the files in crds/ of the chart and its enabled subcharts, if the request has include_crds.
	CRDFiles []manifest.Manifest
	// CRDs has the objects in those files, if the job has ExpectCRDs.
	CRDs []manifest.Document
	// Chart and Values are the JSON for the release Secret, if the job has ForStorage.
	Chart, Values json.RawMessage
	// Sensitive has the keys that this request or a previous revision marked as sensitive.
	Sensitive values.Keys
	// Secrets has the new and the previous values of those keys.
	Secrets []string
	// KeptValues has the keys of the previous values that stay although the request has a values file, and no layer has them.
	KeptValues []string
	Warnings   []string
}

func (out *Output) warn(text string) { out.Warnings = append(out.Warnings, text) }

// maxErrorBytes limits an error's message, which a chart can make as long as it likes with `fail`.
const maxErrorBytes = 1 << 20

// Task renders a chart. Sensitive values are masked in its errors.
var Task = worker.Task[Job, Output]{Name: "render", Run: func(env worker.Env, job Job) (Output, error) {
	var out Output
	start := time.Now()
	if err := run(env, job, &out); err != nil {
		advice := adviceOnEngine(env, job, err, time.Since(start))
		var masker mask.Masker
		masker.AddValues(out.Secrets...)
		masked := kdu.AsError(err)
		masked.Message = kdu.Shorten(masker.Text(masked.Message), maxErrorBytes) + advice
		return Output{}, masked
	}
	return out, nil
}}

// CheckValues refuses values layers that cannot be parsed. Its boolean result means nothing.
var CheckValues = worker.Task[Request, bool]{Name: "check values", Run: func(env worker.Env, req Request) (bool, error) {
	_, err := values.Merge(req.M.GetValues(), env.Limits.ValuesDepth)
	return false, err
}}

// run fills in the output. It sets out.Secrets before any step whose error could quote a value.
func run(env worker.Env, job Job, out *Output) error {
	merged, err := mergeLayers(job, env.Limits.ValuesDepth)
	if err != nil {
		return err
	}
	out.Warnings = merged.Warnings
	out.Sensitive = merged.Sensitive.Union(job.Previous.Sensitive)
	// mergeValues reports unreadable previous values, if the policy needs them.
	previousValues, _ := values.FromJSON(job.Previous.Values)
	out.Secrets = append(out.Sensitive.ValuesIn(merged.Values), out.Sensitive.ValuesIn(previousValues)...)

	c, err := loadChart(job, env.Limits, out.warn)
	if err != nil {
		return err
	}
	if job.Previous.Policy == kdumgrv1.ValuesPolicy_VALUES_POLICY_KEEP_IF_EMPTY && len(merged.Values) > 0 {
		job.Previous.Policy = kdumgrv1.ValuesPolicy_VALUES_POLICY_REPLACE
	}
	mergeValues := c.mergeValues
	if job.Request.M.GetHelmValues() {
		mergeValues = c.mergeValuesAsHelm
	}
	notRequested := keysNotInFiles(job, previousValues, merged.Values)
	if err := mergeValues(merged.Values, job.Previous); err != nil {
		return err
	}
	out.KeptValues = keptKeys(notRequested, previousValues, c.userValues)
	if len(job.NumberTypes) > 0 {
		c.userValues = job.NumberTypes.Apply(c.userValues)
	}
	if err := c.collectCRDs(job, out); err != nil {
		return err
	}
	job.APIs = withCRDs(job.APIs, out.CRDs, job.UpdateCRDs)
	if err := c.render(env, job, out); err != nil {
		return err
	}
	if job.ForStorage {
		return c.encodeForStorage(out)
	}
	return nil
}

// collectCRDs sets out.CRDFiles and out.CRDs, if the job asks for them.
func (c *loadedChart) collectCRDs(job Job, out *Output) error {
	var files []manifest.Manifest
	for _, crd := range c.chart.CRDObjects() {
		files = append(files, manifest.Manifest{Source: crd.Filename, Text: string(crd.File.Data)})
	}
	if job.Request.M.GetIncludeCrds() {
		out.CRDFiles = files
	}
	if !job.ExpectCRDs {
		return nil
	}
	var err error
	out.CRDs, err = manifest.ParseAll(files)
	return err
}

// withCRDs returns the APIs that the cluster will serve once it has the CRDs among the documents.
func withCRDs(apis *kube.APIs, documents []manifest.Document, update bool) *kube.APIs {
	for _, document := range documents {
		if document.Body.GroupVersionKind().GroupKind() == kube.CRDs.GroupKind() {
			apis, _ = apis.WithCRD(document.Body, update)
		}
	}
	return apis
}

func (c *loadedChart) encodeForStorage(out *Output) error {
	var err error
	out.Chart, err = json.Marshal(c.chart)
	if err != nil {
		return err
	}
	if len(c.userValues) == 0 {
		return nil
	}
	out.Values, err = json.Marshal(c.userValues)
	return err
}
