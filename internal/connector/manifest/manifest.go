package manifest

import (
	"fmt"
	"strings"

	yamlv2 "go.yaml.in/yaml/v2"
)

// Manifest is a part of a manifest as text: one document of a template's, or a whole file of CRDs.
type Manifest struct {
	// Source is the file that it came from, with the chart's name in front.
	Source string
	Text   string
}

func (p Manifest) String() string { return fmt.Sprintf("---\n# Source: %s\n%s\n", p.Source, p.Text) }

// Join returns the pieces as Helm writes a manifest.
func Join(pieces []Manifest) string {
	var text strings.Builder
	for _, piece := range pieces {
		text.WriteString(piece.String())
	}
	return text.String()
}

// ParseAll returns the objects in the pieces.
func ParseAll(pieces []Manifest) (all []Document, err error) {
	for _, piece := range pieces {
		documents, err := Parse(piece.Text, piece.Source)
		if err != nil {
			return nil, err
		}
		all = append(all, documents...)
	}
	return all, nil
}

// Manifest writes the document as YAML.
func (d Document) Manifest() (Manifest, error) {
	text, err := yamlv2.Marshal(d.Body.Object)
	return Manifest{Source: d.Source, Text: strings.TrimSuffix(string(text), "\n")}, err
}

// Write returns a piece for each document.
func Write(documents []Document) ([]Manifest, error) {
	pieces := make([]Manifest, len(documents))
	for i, document := range documents {
		var err error
		if pieces[i], err = document.Manifest(); err != nil {
			return nil, err
		}
	}
	return pieces, nil
}
