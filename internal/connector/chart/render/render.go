package render

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/kdumgr/kdumgr/internal/connector/chart/archive"
	"github.com/kdumgr/kdumgr/internal/connector/chart/engine"
	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// clientKubeVersion is the Kubernetes version of our client-go, and the default when there is no cluster.
// Helm as a library would default to 1.20.
const clientKubeVersion = "v1.37.0"

// render runs the templates, splits the output into objects, hooks and notes, and post-renders the objects.
func (c *loadedChart) render(env worker.Env, job Job, out *Output) error {
	req := job.Request.M
	files, err := c.runTemplates(env, job)
	if err != nil {
		return err
	}
	if err := checkOutputSize(env.Limits.Output, files, out.CRDFiles); err != nil {
		return err
	}
	out.Notes = c.extractNotes(files, req.GetSubchartNotes())
	out.Hooks, out.Manifest, err = c.engine.Split(files)
	if err != nil {
		return invalidYAMLError(err)
	}
	if archive.IsPlain(c.chart) {
		for _, object := range out.Manifest {
			values.WarnOfDuplicateKeys(object.Text, func(warning string) { out.warn("a document of " + object.Source + ", " + warning) })
		}
	}
	if c.chart.Metadata.Deprecated {
		out.warn(fmt.Sprintf("the chart %s is deprecated", c.chart.Name()))
	}
	if err := c.postRender(req.GetPostRender(), out); err != nil {
		return err
	}
	if job.StackInit {
		if err := newStackInit(c, job).apply(out); err != nil {
			return err
		}
	}
	return checkOutputSize(env.Limits.Output, nil, slices.Concat(out.Manifest, manifest.OfHooks(out.Hooks)))
}

func invalidYAMLError(err error) error {
	advice := ""
	if strings.Contains(err.Error(), "cannot start any token") {
		advice = ": indent with spaces, not tabs, and quote a value that starts with @ or %"
	}
	return kdu.Errorf(kdu.TemplateError, "the chart renders text that is not a valid object: %v%s", err, advice)
}

// runTemplates checks the values against the schemas, and returns the output of each template by its path.
func (c *loadedChart) runTemplates(env worker.Env, job Job) (map[string]string, error) {
	req := job.Request.M
	in := engine.Input{
		Name: req.GetName(), Namespace: req.GetNamespace(), Revision: job.Revision, IsUpgrade: req.GetIsUpgrade(),
		KubeVersion: cmp.Or(req.GetKubeVersion(), clientKubeVersion),
		// Both libraries list the same versions, because they share client-go.
		APIVersions: chartutil.DefaultVersionSet,
	}
	if job.APIs != nil {
		in.APIVersions = job.APIs.Names()
		in.Lookups = &lookupProvider{apis: job.APIs, ask: env.Ask, answers: map[kube.Ref][]byte{}}
		if req.GetKubeVersion() == "" {
			in.Server = &job.APIs.Version
		}
	}
	in.APIVersions = slices.Concat(in.APIVersions, req.GetApiVersions())
	if err := c.checkKubeVersion(in); err != nil {
		return nil, err
	}
	var err error
	in.Values, err = c.engine.Coalesce(c.chart, c.userValues)
	if err != nil {
		return nil, valuesError(err)
	}
	// checkSchemas replaces Helm's check, which does not know our number types and quotes values in its errors.
	if !req.GetSkipSchemaValidation() {
		if err := c.checkSchemas(in.Values); err != nil {
			return nil, err
		}
	}
	files, err := c.engine.Render(c.chart, in)
	if err != nil {
		return nil, kdu.Errorf(kdu.TemplateError, "the chart does not render: %v", err)
	}
	return files, nil
}

func checkOutputSize(limit kdu.Limit[kdu.Bytes], files map[string]string, manifests []manifest.Manifest) error {
	size := 0
	for _, text := range files {
		size += len(text)
	}
	for _, m := range manifests {
		size += len(m.Text)
	}
	if kdu.Bytes(size) > limit.Max {
		return limit.Exceeded("the chart's output is larger than")
	}
	return nil
}

// checkKubeVersion refuses a Kubernetes version outside the chart's kubeVersion.
func (c *loadedChart) checkKubeVersion(in engine.Input) error {
	version, err := c.engine.ParseKubeVersion(in.KubeVersion)
	if err != nil {
		return kdu.FieldErrorf(kdu.InvalidArgument, "kube_version", "%.80q is not a version such as 1.34.3", in.KubeVersion)
	}
	versionOrigin := "it is rendered for"
	if in.Server != nil {
		version, versionOrigin = in.Server.GitVersion, "the cluster runs"
	}
	if required := c.chart.Metadata.KubeVersion; required != "" && !chartutil.IsCompatibleRange(required, version) {
		return kdu.Errorf(kdu.IncompatibleCluster,
			"the chart %s needs kubeVersion %s, but %s %s", c.chart.Name(), required, versionOrigin, version)
	}
	return nil
}

// extractNotes removes every NOTES.txt from files. It returns the chart's own notes, followed by those of
// the subcharts if withSubcharts is set.
func (c *loadedChart) extractNotes(files map[string]string, withSubcharts bool) string {
	ownNotes := path.Join(c.chart.Name(), "templates", "NOTES.txt")
	notes := []string{files[ownNotes]}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if !strings.HasSuffix(name, "NOTES.txt") {
			continue
		}
		if withSubcharts && name != ownNotes {
			notes = append(notes, files[name])
		}
		delete(files, name)
	}
	return strings.Join(slices.DeleteFunc(notes, func(note string) bool { return note == "" }), "\n")
}
