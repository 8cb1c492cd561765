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

// clientKubeVersion is the Kubernetes of our client-go. Helm's library would claim 1.20.
const clientKubeVersion = "v1.37.0"

// render runs the templates, sorts what they give, and post-renders it.
func (c *loaded) render(env worker.Env, job Job, out *Output) error {
	files, err := c.execute(env, job)
	if err != nil {
		return err
	}
	if err := checkSize(env.Limits.Output, files, out.CRDFiles); err != nil {
		return err
	}
	out.Notes = c.takeNotes(files, job.Request.M.GetSubchartNotes())
	var sorted []releaseutil.Manifest
	if out.Hooks, sorted, err = releaseutil.SortManifests(files, nil, releaseutil.InstallOrder); err != nil {
		advice := ""
		if strings.Contains(err.Error(), "cannot start any token") {
			advice = ": indent with spaces, not tabs, and quote a value that starts with @ or %"
		}
		return kdu.Errorf(kdu.TemplateError, "the chart renders text that is no object: %v%s", err, advice)
	}
	for _, document := range sorted {
		out.Manifest = append(out.Manifest, manifest.Manifest{Source: document.Name, Text: document.Content})
		if archive.IsPlain(c.chart) {
			values.Duplicates(document.Content, func(warning string) { out.warn("a document of " + document.Name + ", " + warning) })
		}
	}
	if c.chart.Metadata.Deprecated {
		out.warn(fmt.Sprintf("the chart %s is deprecated", c.chart.Name()))
	}
	if out.Manifest, err = postrender.Apply(out.Manifest, job.Request.M.GetPostRender(), out.warn); err != nil {
		return err
	}
	if job.StackInit {
		if err := c.environment(job).apply(job.Request.M.GetName(), out); err != nil {
			return err
		}
	}
	return checkSize(env.Limits.Output, nil, out.Manifest)
}

func (c *loaded) execute(env worker.Env, job Job) (files map[string]string, err error) {
	req := job.Request.M
	capabilities, err := c.capabilities(job)
	if err != nil {
		return nil, err
	}
	const skipSchemas = true
	top, err := chartutil.ToRenderValuesWithSchemaValidation(c.chart, c.given, chartutil.ReleaseOptions{
		Name: req.GetName(), Namespace: req.GetNamespace(), Revision: job.Revision, IsInstall: !req.GetIsUpgrade(), IsUpgrade: req.GetIsUpgrade(),
	}, capabilities, skipSchemas)
	if err != nil {
		return nil, misfit(err)
	}
	all, _ := top["Values"].(chartutil.Values)
	if err := c.checkSchemas(all); err != nil {
		return nil, err
	}
	if job.APIs == nil {
		files, err = engine.Render(c.chart, top)
	} else {
		files, err = engine.RenderWithClientProvider(c.chart, top, &lookupProvider{apis: job.APIs, ask: env.Ask, answers: map[kube.Ref][]byte{}})
	}
	if err != nil {
		return nil, kdu.Errorf(kdu.TemplateError, "the chart does not render: %v", err)
	}
	return files, nil
}

func checkSize(limit kdu.Limit[kdu.Bytes], files map[string]string, pieces []manifest.Manifest) error {
	size := 0
	for _, text := range files {
		size += len(text)
	}
	for _, piece := range pieces {
		size += len(piece.Text)
	}
	if kdu.Bytes(size) > limit.Max {
		return limit.Exceeded("the chart's output is larger than")
	}
	return nil
}

func (c *loaded) capabilities(job Job) (*chartutil.Capabilities, error) {
	req := job.Request.M
	version, err := chartutil.ParseKubeVersion(cmp.Or(req.GetKubeVersion(), clientKubeVersion))
	if err != nil {
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "kube_version", "%.80q is no version such as 1.34.3", req.GetKubeVersion())
	}
	names, whose := chartutil.DefaultVersionSet, "it is rendered for"
	if job.APIs != nil {
		names = job.APIs.Names()
	}
	if job.APIs != nil && req.GetKubeVersion() == "" {
		own := job.APIs.Version
		version, whose = &chartutil.KubeVersion{Version: own.GitVersion, Major: own.Major, Minor: own.Minor}, "the cluster runs"
	}
	if wanted := c.chart.Metadata.KubeVersion; wanted != "" && !chartutil.IsCompatibleRange(wanted, version.Version) {
		return nil, kdu.Errorf(kdu.IncompatibleCluster, "the chart %s needs kubeVersion %s, and %s %s", c.chart.Name(), wanted, whose, version.Version)
	}
	return &chartutil.Capabilities{
		KubeVersion: *version, APIVersions: slices.Concat(names, req.GetApiVersions()), HelmVersion: chartutil.DefaultCapabilities.HelmVersion,
	}, nil
}

// takeNotes removes every NOTES.txt from files, and returns the chart's own, then the others if asked.
func (c *loaded) takeNotes(files map[string]string, withSubcharts bool) string {
	own := path.Join(c.chart.Name(), "templates", "NOTES.txt")
	notes := []string{files[own]}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if strings.HasSuffix(name, "NOTES.txt") {
			if withSubcharts && name != own {
				notes = append(notes, files[name])
			}
			delete(files, name)
		}
	}
	return strings.Join(slices.DeleteFunc(notes, func(note string) bool { return note == "" }), "\n")
}
