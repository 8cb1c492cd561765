package render

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/chart/values"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// stackInit changes the rendered objects of a stack's init. It passes the value `env` to their containers
// through a Secret, and makes their pods run again in each revision.
type stackInit struct {
	// env is the Secret's stringData.
	env map[string]any
	// source is the file name that the manifest shows for the generated Secrets.
	source      string
	releaseName string
	revision    string
}

func newStackInit(c *loadedChart, job Job) stackInit {
	s := stackInit{
		env: map[string]any{}, source: c.chart.Name() + "/env", releaseName: job.Request.M.GetName(), revision: strconv.Itoa(job.Revision),
	}
	env, _ := c.userValues["env"].(values.Values)
	for name, value := range env {
		switch value.(type) {
		case nil, values.Values, []any:
			// Only a scalar can be a variable.
		default:
			s.env[name] = fmt.Sprint(value)
		}
	}
	return s
}

func (s stackInit) apply(out *Output) error {
	documents, err := manifest.ParseAll(out.Manifest)
	if err != nil {
		return err
	}
	for _, document := range documents {
		if err := checkPodCanComplete(document); err != nil {
			return err
		}
		s.annotateWithRevision(document)
	}
	if len(s.env) > 0 {
		secretName := s.releaseName + "-env"
		for _, document := range documents {
			addEnvFrom(document, secretName)
		}
		documents = slices.Insert(documents, 0, s.secret(secretName))
	}
	out.Manifest, err = manifest.Write(documents)
	if err != nil {
		return err
	}
	return s.applyToHooks(out)
}

func checkPodCanComplete(document manifest.Document) error {
	ref := document.UnresolvedRef()
	if !ref.Is(kube.Pods) {
		return nil
	}
	spec, _ := document.Body.Object["spec"].(map[string]any)
	if policy := spec["restartPolicy"]; policy != nil && policy != "Always" {
		return nil
	}
	return kdu.Errorf(kdu.InvalidObject,
		"%s: %s would never complete, but a Pod of the init must: set its restartPolicy to Never or OnFailure", document.Source, ref)
}

// annotateWithRevision makes a Pod, a Job or a workload differ in each revision, so that its pods run again.
func (s stackInit) annotateWithRevision(document manifest.Document) {
	ref := document.UnresolvedRef()
	switch {
	case ref.Is(kube.Pods), ref.Is(kube.Jobs):
		document.Set(s.revision, "metadata", "annotations", manifest.RunAnnotation)
	case ref.Resource.Group == "apps" && len(document.PodSpecs()) > 0:
		document.Set(s.revision, "spec", "template", "metadata", "annotations", manifest.RunAnnotation)
	}
}

// addEnvFrom adds the Secret to the envFrom of each of the document's containers.
func addEnvFrom(document manifest.Document, secretName string) {
	for _, container := range document.Containers() {
		sources, _ := container["envFrom"].([]any)
		container["envFrom"] = append(sources, map[string]any{"secretRef": map[string]any{"name": secretName}})
	}
}

func (s stackInit) secret(name string) manifest.Document {
	return manifest.Document{Source: s.source, Body: &kube.Object{Object: map[string]any{
		"apiVersion": "v1", "kind": "Secret", "metadata": map[string]any{"name": name}, "stringData": s.env,
	}}}
}

// applyToHooks gives the hooks a second Secret, which is itself a hook with the lowest weight. They cannot
// use the release's Secret, because a hook may run before that Secret is created or after it is deleted.
func (s stackInit) applyToHooks(out *Output) error {
	secretName := s.releaseName + "-env-for-hooks"
	var events []release.HookEvent
	for _, hook := range out.Hooks {
		documents, err := manifest.Parse(hook.Manifest, hook.Path)
		if err != nil {
			return err
		}
		if len(s.env) == 0 || len(documents) != 1 || len(documents[0].Containers()) == 0 {
			continue
		}
		addEnvFrom(documents[0], secretName)
		changed, err := documents[0].Manifest()
		if err != nil {
			return err
		}
		hook.Manifest = changed.Text
		events = append(events, hook.Events...)
	}
	if len(events) == 0 {
		return nil
	}
	secret, err := s.secret(secretName).Manifest()
	if err != nil {
		return err
	}
	slices.Sort(events)
	out.Hooks = append(out.Hooks, &release.Hook{
		Name: secretName, Kind: kube.Secrets.Kind, Path: s.source, Manifest: secret.Text,
		Events: slices.Compact(events), Weight: math.MinInt32,
		DeletePolicies: []release.HookDeletePolicy{release.HookBeforeHookCreation, release.HookSucceeded},
	})
	return nil
}
