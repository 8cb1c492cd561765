package manifest

import (
	"fmt"
	"strings"

	yamlv2 "go.yaml.in/yaml/v2"
	"helm.sh/helm/v3/pkg/release"
)

// Manifest is YAML text from one file of a chart: one document of a rendered template, or a whole file in crds/.
type Manifest struct {
	// Source is the file's path, starting with the chart's name.
	Source string
	Text   string
}

func (m Manifest) String() string { return fmt.Sprintf("---\n# Source: %s\n%s\n", m.Source, m.Text) }

// Join concatenates the manifests as Helm does in a release, each after a "# Source:" comment.
func Join(manifests []Manifest) string {
	var text strings.Builder
	for _, manifest := range manifests {
		text.WriteString(manifest.String())
	}
	return text.String()
}

// ParseAll returns the objects in the manifests.
func ParseAll(manifests []Manifest) (all []Document, err error) {
	for _, manifest := range manifests {
		documents, err := Parse(manifest.Text, manifest.Source)
		if err != nil {
			return nil, err
		}
		all = append(all, documents...)
	}
	return all, nil
}

// Manifest returns the document as YAML.
func (d Document) Manifest() (Manifest, error) {
	text, err := yamlv2.Marshal(d.Body.Object)
	return Manifest{Source: d.Source, Text: strings.TrimSuffix(string(text), "\n")}, err
}

// Write returns a Manifest for each document.
func Write(documents []Document) ([]Manifest, error) {
	manifests := make([]Manifest, len(documents))
	for i, document := range documents {
		manifest, err := document.Manifest()
		if err != nil {
			return nil, err
		}
		manifests[i] = manifest
	}
	return manifests, nil
}

// OfHooks returns the manifest of each hook.
func OfHooks(hooks []*release.Hook) (manifests []Manifest) {
	for _, hook := range hooks {
		manifests = append(manifests, Manifest{Source: hook.Path, Text: hook.Manifest})
	}
	return manifests
}
