package render

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chartutil"
	"helm.sh/helm/v3/pkg/engine"
	"helm.sh/helm/v3/pkg/releaseutil"

	"github.com/kdumgr/kdumgr/internal/connector/chart/archive"
	"github.com/kdumgr/kdumgr/internal/connector/chart/postrender"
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
	hooks, objects, err := releaseutil.SortManifests(files, nil, releaseutil.InstallOrder)
	if err != nil {
		return invalidYAMLError(err)
	}
	out.Hooks = hooks
	for _, object := range objects {
		out.Manifest = append(out.Manifest, manifest.Manifest{Source: object.Name, Text: object.Content})
		if archive.IsPlain(c.chart) {
			values.WarnOfDuplicateKeys(object.Content, func(warning string) { out.warn("a document of " + object.Name + ", " + warning) })
		}
	}
	if c.chart.Metadata.Deprecated {
		out.warn(fmt.Sprintf("the chart %s is deprecated", c.chart.Name()))
	}
	out.Manifest, err = postrender.Apply(out.Manifest, req.GetPostRender(), out.warn)
	if err != nil {
		return err
	}
	if job.StackInit {
		if err := newStackInit(c, job).apply(out); err != nil {
			return err
		}
	}
	return checkOutputSize(env.Limits.Output, nil, out.Manifest)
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
	capabilities, err := c.capabilities(job)
	if err != nil {
		return nil, err
	}
	options := chartutil.ReleaseOptions{
		Name: req.GetName(), Namespace: req.GetNamespace(), Revision: job.Revision,
		IsInstall: !req.GetIsUpgrade(), IsUpgrade: req.GetIsUpgrade(),
	}
	// checkSchemas replaces Helm's check, which does not know our number types and quotes values in its errors.
	const skipSchemas = true
	renderValues, err := chartutil.ToRenderValuesWithSchemaValidation(c.chart, c.userValues, options, capabilities, skipSchemas)
	if err != nil {
		return nil, valuesError(err)
	}
	finalValues, _ := renderValues["Values"].(chartutil.Values)
	if !req.GetSkipSchemaValidation() {
		if err := c.checkSchemas(finalValues); err != nil {
			return nil, err
		}
	}
	var files map[string]string
	if job.APIs == nil {
		files, err = engine.Render(c.chart, renderValues)
	} else {
		lookups := &lookupProvider{apis: job.APIs, ask: env.Ask, answers: map[kube.Ref][]byte{}}
		files, err = engine.RenderWithClientProvider(c.chart, renderValues, lookups)
	}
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

// capabilities returns the templates' .Capabilities. It refuses a Kubernetes version outside the chart's kubeVersion.
func (c *loadedChart) capabilities(job Job) (*chartutil.Capabilities, error) {
	req := job.Request.M
	version, err := chartutil.ParseKubeVersion(cmp.Or(req.GetKubeVersion(), clientKubeVersion))
	if err != nil {
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "kube_version", "%.80q is not a version such as 1.34.3", req.GetKubeVersion())
	}
	versionOrigin := "it is rendered for"
	if job.APIs != nil && req.GetKubeVersion() == "" {
		version = &chartutil.KubeVersion{Version: job.APIs.Version.GitVersion, Major: job.APIs.Version.Major, Minor: job.APIs.Version.Minor}
		versionOrigin = "the cluster runs"
	}
	if required := c.chart.Metadata.KubeVersion; required != "" && !chartutil.IsCompatibleRange(required, version.Version) {
		return nil, kdu.Errorf(kdu.IncompatibleCluster,
			"the chart %s needs kubeVersion %s, but %s %s", c.chart.Name(), required, versionOrigin, version.Version)
	}
	apiVersions := chartutil.DefaultVersionSet
	if job.APIs != nil {
		apiVersions = job.APIs.Names()
	}
	return &chartutil.Capabilities{
		KubeVersion: *version,
		APIVersions: slices.Concat(apiVersions, req.GetApiVersions()),
		HelmVersion: chartutil.DefaultCapabilities.HelmVersion,
	}, nil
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
