package render

import (
	"cmp"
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

// environment makes a rendering a stack's init: the value `env` reaches its containers through a Secret.
type environment struct {
	variables map[string]any
	// source is the file that the Secrets are said to come from.
	source   string
	revision string
}

func (c *loaded) environment(job Job) environment {
	e := environment{variables: map[string]any{}, source: c.chart.Name() + "/env", revision: strconv.Itoa(job.Revision)}
	given, _ := c.given["env"].(values.Values)
	for name, value := range given {
		switch value.(type) {
		case nil, values.Values, []any:
		default:
			e.variables[name] = fmt.Sprint(value)
		}
	}
	return e
}

func (e environment) apply(name string, out *Output) error {
	documents, err := manifest.ParseAll(out.Manifest)
	if err != nil {
		return err
	}
	for _, document := range documents {
		if err := e.stamp(document); err != nil {
			return err
		}
	}
	if e.inject(name+"-env", documents); len(e.variables) > 0 {
		documents = slices.Insert(documents, 0, e.secret(name+"-env"))
	}
	if out.Manifest, err = manifest.Write(documents); err != nil {
		return err
	}
	return e.applyToHooks(name+"-env-for-hooks", out)
}

// stamp gives what runs pods the revision, so that it runs them anew in each.
func (e environment) stamp(document manifest.Document) error {
	ref := document.UnresolvedRef()
	switch {
	case ref.Is(kube.Pods):
		if spec, _ := document.Body.Object["spec"].(map[string]any); cmp.Or(spec["restartPolicy"], any("Always")) == "Always" {
			return kdu.Errorf(kdu.InvalidObject, "%s: %s would never complete, as the init's Pods must: set its restartPolicy to Never or OnFailure", document.Source, ref)
		}
		fallthrough
	case ref.Is(kube.Jobs):
		document.Set(e.revision, "metadata", "annotations", manifest.RunAnnotation)
	case ref.Resource.Group == "apps" && len(document.PodSpecs()) > 0:
		document.Set(e.revision, "spec", "template", "metadata", "annotations", manifest.RunAnnotation)
	}
	return nil
}

// inject reports whether any container has got the Secret.
func (e environment) inject(secret string, documents []manifest.Document) (used bool) {
	for _, document := range documents {
		for _, container := range document.Containers() {
			if len(e.variables) > 0 {
				sources, _ := container["envFrom"].([]any)
				container["envFrom"], used = append(sources, map[string]any{"secretRef": map[string]any{"name": secret}}), true
			}
		}
	}
	return used
}

func (e environment) secret(name string) manifest.Document {
	return manifest.Document{Source: e.source, Body: &kube.Object{Object: map[string]any{
		"apiVersion": "v1", "kind": "Secret", "metadata": map[string]any{"name": name}, "stringData": e.variables,
	}}}
}

// applyToHooks gives them a Secret that is a hook itself, as they may run before or after the other is there.
func (e environment) applyToHooks(name string, out *Output) error {
	own := &release.Hook{
		Name: name, Kind: kube.Secrets.Kind, Path: e.source, Weight: math.MinInt32,
		DeletePolicies: []release.HookDeletePolicy{release.HookBeforeHookCreation, release.HookSucceeded},
	}
	for _, hook := range out.Hooks {
		documents, err := manifest.Parse(hook.Manifest, hook.Path)
		if err != nil {
			return err
		}
		if len(documents) != 1 || !e.inject(name, documents) {
			continue
		}
		piece, err := documents[0].Manifest()
		if err != nil {
			return err
		}
		hook.Manifest, own.Events = piece.Text, append(own.Events, hook.Events...)
	}
	if len(own.Events) == 0 {
		return nil
	}
	piece, err := e.secret(name).Manifest()
	own.Manifest, own.Events = piece.Text, slices.Compact(slices.Sorted(slices.Values(own.Events)))
	out.Hooks = append(out.Hooks, own)
	return err
}
