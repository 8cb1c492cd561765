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
}

// New leaves out the hooks that the request skips.
func New(out render.Output, req *kdumgrv1.RenderRequest) *Preview {
	p := &Preview{CRDs: out.CRDFiles, Objects: out.Manifest, Notes: out.Notes, Warnings: out.Warnings}
	for _, hook := range out.Hooks {
		if !req.GetSkipHooks() && (!req.GetSkipTests() || !slices.Contains(hook.Events, release.HookTest)) {
			p.Hooks = append(p.Hooks, manifest.Manifest{Source: hook.Path, Text: hook.Manifest})
		}
	}
	return p
}

// Documents returns the objects and the hooks.
func (p *Preview) Documents() ([]manifest.Document, error) {
	return manifest.ParseAll(slices.Concat(p.Objects, p.Hooks))
}

// Mask hides the masker's secrets. A document that has one is written anew, because a secret may span
// lines there; the others keep their form.
func (p *Preview) Mask(masker *mask.Masker) (err error) {
	p.Notes = masker.Text(p.Notes)
	for i, warning := range p.Warnings {
		p.Warnings[i] = masker.Text(warning)
	}
	if p.Objects, err = maskPieces(p.Objects, masker); err == nil {
		p.Hooks, err = maskPieces(p.Hooks, masker)
	}
	return err
}

func maskPieces(pieces []manifest.Manifest, masker *mask.Masker) (masked []manifest.Manifest, err error) {
	for _, piece := range pieces {
		documents, err := manifest.Parse(piece.Text, piece.Source)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(documents, func(d manifest.Document) bool { return !reflect.DeepEqual(d.Body, masker.Object(d.Body)) }) {
			masked = append(masked, manifest.Manifest{Source: piece.Source, Text: masker.Text(piece.Text)})
			continue
		}
		for _, document := range documents {
			written, err := manifest.Document{Body: masker.Object(document.Body), Source: piece.Source}.Manifest()
			if err != nil {
				return nil, err
			}
			masked = append(masked, written)
		}
	}
	return masked, nil
}

// Response returns it all, or only the files that the patterns match.
func (p *Preview) Response(showOnly []string) (*kdumgrv1.RenderResponse, error) {
	out := &kdumgrv1.RenderResponse{Manifests: map[string]string{}, Notes: valid(p.Notes)}
	pieces := slices.Concat(p.CRDs, p.Objects, p.Hooks)
	if len(showOnly) == 0 {
		out.Manifest = valid(strings.TrimSpace(manifest.Join(slices.Concat(p.CRDs, p.Objects))) + "\n" + manifest.Join(p.Hooks))
	} else {
		var err error
		if pieces, err = selected(pieces, showOnly); err != nil {
			return nil, err
		}
		out.Manifest = valid(manifest.Join(pieces))
	}
	byFile := map[string][]manifest.Manifest{}
	for _, piece := range pieces {
		byFile[fileOf(piece)] = append(byFile[fileOf(piece)], piece)
	}
	for file, own := range byFile {
		out.Manifests[valid(file)] = valid(manifest.Join(own))
	}
	for _, crd := range p.CRDs {
		out.Crds = append(out.Crds, valid(crd.Text))
	}
	for _, warning := range p.Warnings {
		out.Warnings = append(out.Warnings, valid(warning))
	}
	return out, nil
}

// valid makes text fit for protobuf.
func valid(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// fileOf returns a piece's source without the chart's name.
func fileOf(piece manifest.Manifest) string {
	_, file, _ := strings.Cut(piece.Source, "/")
	return file
}

// selected returns the pieces that each pattern matches in turn, none of them twice.
func selected(pieces []manifest.Manifest, patterns []string) (chosen []manifest.Manifest, err error) {
	taken := make([]bool, len(pieces))
	for i, pattern := range patterns {
		field, matched := fmt.Sprintf("show_only[%d]", i), false
		// Alternatives in braces can take any time to match, and Helm has none.
		glob := strings.NewReplacer("{", `\{`, "}", `\}`).Replace(strings.TrimPrefix(pattern, "./"))
		if !doublestar.ValidatePattern(glob) {
			return nil, kdu.FieldErrorf(kdu.InvalidArgument, field, "%.200q is no valid glob", pattern)
		}
		for j, piece := range pieces {
			if !doublestar.MatchUnvalidated(glob, fileOf(piece)) {
				continue
			}
			if matched = true; !taken[j] {
				chosen, taken[j] = append(chosen, manifest.Manifest{Source: piece.Source, Text: strings.TrimSpace(piece.Text)}), true
			}
		}
		if !matched {
			var files []string
			for _, piece := range pieces {
				files = append(files, fileOf(piece))
			}
			slices.Sort(files)
			return nil, kdu.FieldErrorf(kdu.InvalidArgument, field, "%.200q matches no file that renders anything with these values; those that do are: %s",
				pattern, kdu.Enumerate(slices.Compact(files), ", "))
		}
	}
	return chosen, nil
}
