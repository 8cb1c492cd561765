// Package index reads a Helm repository's index. Helm's own reader keeps all the metadata of every
// version, which takes many times the file's size. This package keeps only what a download and a search need.
package index

import (
	"context"
	"encoding/json"

	yamlv3 "go.yaml.in/yaml/v3"

	"github.com/kdumgr/kdumgr/internal/connector/chart/worker"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Entry is one version of a chart.
type Entry struct {
	Version     string   `yaml:"version"`
	URLs        []string `yaml:"urls"`
	Digest      string   `yaml:"digest"`
	AppVersion  string   `yaml:"appVersion"`
	Description string   `yaml:"description"`
	Keywords    []string `yaml:"keywords"`
}

// Parse returns an index's entries by chart name.
var Parse = worker.Task[*kdu.Blob, map[string][]Entry]{Name: "parse index", Run: parse}

func parse(_ worker.Env, file *kdu.Blob) (map[string][]Entry, error) {
	text, err := file.ReadAll(context.Background())
	if err != nil {
		return nil, err
	}
	var index struct {
		APIVersion string             `yaml:"apiVersion"`
		Entries    map[string][]Entry `yaml:"entries"`
	}
	// As in Helm, a JSON index goes to the JSON parser, because JSON has escapes that YAML lacks.
	unmarshal := yamlv3.Unmarshal
	if json.Valid(text) {
		unmarshal = json.Unmarshal
	}
	// The parser's error is dropped: it could quote any page that the server can reach.
	if unmarshal(text, &index) != nil || index.APIVersion == "" {
		return nil, kdu.Errorf(kdu.InvalidRepository, "is not a Helm repository's index")
	}
	return index.Entries, nil
}
