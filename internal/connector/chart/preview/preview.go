// Package preview lays out a rendered chart as `helm template` prints it.
package preview

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/chart/render"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/mask"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Preview is the parts of a rendered chart that a request asks for.
type Preview struct {
	CRDs, Objects, Hooks []manifest.Manifest
	Notes                string
	Warnings             []string
	// rendered is nil unless the request asks for it, and nothing is masked.
	rendered *kdumgrv1.Rendered
}

// New returns the preview of a render, without the hooks that the request skips. req may be nil.
func New(out render.Output, req *kdumgrv1.RenderRequest) *Preview {
	p := &Preview{CRDs: out.CRDFiles, Objects: out.Manifest, Notes: out.Notes, Warnings: out.Warnings}
	var hooks []*release.Hook
	for _, hook := range out.Hooks {
		if req.GetSkipHooks() || req.GetSkipTests() && slices.Contains(hook.Events, release.HookTest) {
			continue
		}
		hooks = append(hooks, hook)
	}
	p.Hooks = manifest.OfHooks(hooks)
	if req.GetIncludeRendered() && len(req.GetShowOnly()) == 0 {
		p.rendered = Rendered(manifest.Join(slices.Concat(p.CRDs, p.Objects)), hooks, p.Notes)
	}
	return p
}

// Documents parses the objects and the hooks.
func (p *Preview) Documents() ([]manifest.Document, error) {
	return manifest.ParseAll(slices.Concat(p.Objects, p.Hooks))
}

// Mask hides the masker's secrets. A document that holds a secret is masked as an object and encoded
// again, because the secret may span lines in the YAML text. Other documents keep their formatting.
func (p *Preview) Mask(masker *mask.Masker) error {
	p.rendered = nil
	p.Notes = masker.Text(p.Notes)
	for i, warning := range p.Warnings {
		p.Warnings[i] = masker.Text(warning)
	}
	var err error
	p.Objects, err = maskManifests(p.Objects, masker)
	if err != nil {
		return err
	}
	p.Hooks, err = maskManifests(p.Hooks, masker)
	return err
}

func maskManifests(manifests []manifest.Manifest, masker *mask.Masker) ([]manifest.Manifest, error) {
	holdsSecret := func(d manifest.Document) bool { return !reflect.DeepEqual(d.Body, masker.Object(d.Body)) }
	var masked []manifest.Manifest
	for _, m := range manifests {
		documents, err := manifest.Parse(m.Text, m.Source)
		if err != nil {
			return nil, err
		}
		// Masking the text also covers comments and keys, but it must not change which objects the text has.
		if text := masker.Text(m.Text); !slices.ContainsFunc(documents, holdsSecret) && (text == m.Text || hasObjects(text, documents)) {
			masked = append(masked, manifest.Manifest{Source: m.Source, Text: text})
			continue
		}
		for _, document := range documents {
			encoded, err := manifest.Document{Body: masker.Object(document.Body), Source: m.Source}.Manifest()
			if err != nil {
				return nil, err
			}
			masked = append(masked, encoded)
		}
	}
	return masked, nil
}

// hasObjects reports whether YAML text has the same objects as the documents, whatever their content.
func hasObjects(text string, documents []manifest.Document) bool {
	parsed, err := manifest.Parse(text, "")
	return err == nil && slices.EqualFunc(parsed, documents, func(a, b manifest.Document) bool { return mask.SameIdentity(a.Body, b.Body) })
}

// Response returns the preview as Render's response. If showOnly has patterns, the response has only the
// manifests from matching files.
func (p *Preview) Response(showOnly []string) (*kdumgrv1.RenderResponse, error) {
	manifests := slices.Concat(p.CRDs, p.Objects, p.Hooks)
	var text string
	if len(showOnly) == 0 {
		text = strings.TrimSpace(manifest.Join(slices.Concat(p.CRDs, p.Objects))) + "\n" + manifest.Join(p.Hooks)
	} else {
		selected, err := selectByFile(manifests, showOnly)
		if err != nil {
			return nil, err
		}
		manifests = selected
		text = manifest.Join(selected)
	}
	out := &kdumgrv1.RenderResponse{Manifest: validUTF8(text), Manifests: map[string]string{}, Notes: validUTF8(p.Notes)}
	out.Rendered = p.rendered
	byFile := map[string][]manifest.Manifest{}
	for _, m := range manifests {
		byFile[pathInChart(m)] = append(byFile[pathInChart(m)], m)
	}
	for file, inFile := range byFile {
		out.Manifests[validUTF8(file)] = validUTF8(manifest.Join(inFile))
	}
	for _, crd := range p.CRDs {
		out.Crds = append(out.Crds, validUTF8(crd.Text))
	}
	for _, warning := range p.Warnings {
		out.Warnings = append(out.Warnings, validUTF8(warning))
	}
	return out, nil
}

// validUTF8 replaces the bytes that protobuf would refuse in a string.
func validUTF8(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// pathInChart returns a manifest's source without the leading chart name.
func pathInChart(m manifest.Manifest) string {
	_, file, _ := strings.Cut(m.Source, "/")
	return file
}

// escapeBraces turns off {a,b} alternatives, which Helm does not have and which can take exponential time to match.
var escapeBraces = strings.NewReplacer("{", `\{`, "}", `\}`)

// selectByFile returns the manifests that match the patterns, in the patterns' order, each at most once.
func selectByFile(manifests []manifest.Manifest, patterns []string) ([]manifest.Manifest, error) {
	var selected []manifest.Manifest
	isSelected := make([]bool, len(manifests))
	for i, pattern := range patterns {
		field := fmt.Sprintf("show_only[%d]", i)
		glob := escapeBraces.Replace(strings.TrimPrefix(pattern, "./"))
		if !doublestar.ValidatePattern(glob) {
			return nil, kdu.FieldErrorf(kdu.InvalidArgument, field, "%.200q is not a valid glob", pattern)
		}
		matched := false
		for j, m := range manifests {
			if !doublestar.MatchUnvalidated(glob, pathInChart(m)) {
				continue
			}
			matched = true
			if !isSelected[j] {
				isSelected[j] = true
				selected = append(selected, manifest.Manifest{Source: m.Source, Text: strings.TrimSpace(m.Text)})
			}
		}
		if !matched {
			return nil, kdu.FieldErrorf(kdu.InvalidArgument, field,
				"%.200q matches no file that renders anything with these values. The files with output are: %s",
				pattern, kdu.Enumerate(sortedPaths(manifests), ", "))
		}
	}
	return selected, nil
}

func sortedPaths(manifests []manifest.Manifest) []string {
	var paths []string
	for _, m := range manifests {
		paths = append(paths, pathInChart(m))
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
