package engine

import (
	"encoding/json"

	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v4/pkg/chart/common"
	chart4 "helm.sh/helm/v4/pkg/chart/v2"
	release4 "helm.sh/helm/v4/pkg/release/v1"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// The functions in this file convert between the two libraries' types. The results share the values and the files' content
// with the originals.

func toHelm4(c *chart.Chart) (*chart4.Chart, error) {
	converted := &chart4.Chart{Values: c.Values, Schema: c.Schema, Templates: filesToHelm4(c.Templates), Files: filesToHelm4(c.Files)}
	if err := convertJSON(c.Metadata, &converted.Metadata); err != nil {
		return nil, err
	}
	for _, subchart := range c.Dependencies() {
		convertedSubchart, err := toHelm4(subchart)
		if err != nil {
			return nil, err
		}
		converted.AddDependency(convertedSubchart)
	}
	return converted, nil
}

// fromHelm4 replaces what toHelm4 converts, and leaves the other fields of into as they are.
func fromHelm4(c *chart4.Chart, into *chart.Chart) error {
	into.Values, into.Schema, into.Templates, into.Files = c.Values, c.Schema, filesFromHelm4(c.Templates), filesFromHelm4(c.Files)
	into.Metadata = nil
	if err := convertJSON(c.Metadata, &into.Metadata); err != nil {
		return err
	}
	into.SetDependencies()
	for _, subchart := range c.Dependencies() {
		converted := &chart.Chart{}
		if err := fromHelm4(subchart, converted); err != nil {
			return err
		}
		into.AddDependency(converted)
	}
	return nil
}

// convertJSON copies between two types that Helm stores as the same JSON.
func convertJSON[From, To any](from From, to *To) error {
	text, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, to)
}

func filesToHelm4(files []*chart.File) (converted []*common.File) {
	for _, file := range files {
		// A chart in a release Secret may have a null in place of a file.
		if file != nil {
			converted = append(converted, &common.File{Name: file.Name, Data: file.Data})
		}
	}
	return converted
}

func filesFromHelm4(files []*common.File) (converted []*chart.File) {
	for _, file := range files {
		converted = append(converted, &chart.File{Name: file.Name, Data: file.Data})
	}
	return converted
}

func hooksFromHelm4(hooks []*release4.Hook) (converted []*release.Hook) {
	for _, hook := range hooks {
		converted = append(converted, &release.Hook{
			Name: hook.Name, Kind: hook.Kind, Path: hook.Path, Manifest: hook.Manifest, Weight: hook.Weight,
			Events:            kdu.ConvertStrings[release.HookEvent](hook.Events),
			DeletePolicies:    kdu.ConvertStrings[release.HookDeletePolicy](hook.DeletePolicies),
			OutputLogPolicies: kdu.ConvertStrings[release.HookOutputLogPolicy](hook.OutputLogPolicies),
		})
	}
	return converted
}
