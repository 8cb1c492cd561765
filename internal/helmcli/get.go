package helmcli

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

func (s *session) statusCommand() *cobra.Command {
	var revision int32
	var format outputFormat
	var view releaseView
	cmd := newCommand("status RELEASE_NAME", "Print a release's status", 1, 1, func(args []string) error {
		r, err := s.readRelease(args[0], revision, releaseParts{})
		if err != nil {
			return err
		}
		return s.printRelease(r, format, view)
	})
	addRevisionFlag(cmd, &revision)
	format.addFlag(cmd)
	cmd.Flags().BoolVar(&view.description, "show-desc", false, "also print the revision's description")
	return cmd
}

func addRevisionFlag(cmd *cobra.Command, revision *int32) {
	cmd.Flags().Int32Var(revision, "revision", 0, "read this revision instead of the newest")
}

func (s *session) getCommands() *cobra.Command {
	all := s.getCommand("all", "Print all of a release", &releaseParts{allValues: true}, func(r *release) error {
		return s.printRelease(r, formatTable, releaseView{chart: true, values: true, manifest: true})
	})
	hooks := s.getCommand("hooks", "Print a release's hooks", &releaseParts{}, func(r *release) error {
		return s.printf("%s", hooksText(r.Hooks))
	})
	manifest := s.getCommand("manifest", "Print a release's manifest", &releaseParts{}, func(r *release) error {
		return s.printf("%s\n", r.Manifest)
	})
	notes := s.getCommand("notes", "Print a release's notes", &releaseParts{}, func(r *release) error {
		if r.Info.Notes == "" {
			return nil
		}
		return s.printf("NOTES:\n%s\n", r.Info.Notes)
	})
	return newGroup("get", "Print a part of a release", nil, all, hooks, manifest, notes, s.getValuesCommand(), s.getMetadataCommand())
}

// getCommand returns a subcommand of get. A flag may still change the parts.
func (s *session) getCommand(subject, short string, parts *releaseParts, show func(*release) error) *cobra.Command {
	var revision int32
	cmd := newCommand(subject+" RELEASE_NAME", short, 1, 1, func(args []string) error {
		r, err := s.readRelease(args[0], revision, *parts)
		if err != nil {
			return err
		}
		return show(r)
	})
	addRevisionFlag(cmd, &revision)
	return cmd
}

func (s *session) getValuesCommand() *cobra.Command {
	var parts releaseParts
	var format outputFormat
	cmd := s.getCommand("values", "Print a release's values", &parts, func(r *release) error {
		title, values := "USER-SUPPLIED VALUES", r.Config
		if parts.allValues {
			title, values = "COMPUTED VALUES", r.allValues
		}
		return printAs(s, format, values, func() string { return title + ":\n" + valuesText(values) })
	})
	cmd.Flags().BoolVarP(&parts.allValues, "all", "a", false, "include the chart's defaults")
	format.addFlag(cmd)
	return cmd
}

// metadata is what `helm get metadata` prints.
type metadata struct {
	Name         string            `json:"name"`
	Chart        string            `json:"chart"`
	Version      string            `json:"version"`
	AppVersion   string            `json:"appVersion"`
	Annotations  map[string]string `json:"annotations,omitempty"`
	Dependencies []json.RawMessage `json:"dependencies,omitempty"`
	Namespace    string            `json:"namespace"`
	Revision     int32             `json:"revision"`
	Status       string            `json:"status"`
	DeployedAt   string            `json:"deployedAt"`
}

func (s *session) getMetadataCommand() *cobra.Command {
	var format outputFormat
	cmd := s.getCommand("metadata", "Print a release's metadata", &releaseParts{chart: true}, func(r *release) error {
		var chart struct{ Metadata metadata }
		if err := json.Unmarshal(r.Chart, &chart); err != nil {
			return fmt.Errorf("the release's chart cannot be read: %w", err)
		}
		m := chart.Metadata
		m.Name, m.Chart, m.Namespace, m.Revision = r.Name, m.Name, r.Namespace, r.Version
		m.Status, m.DeployedAt = r.Info.Status, r.Info.LastDeployed.Format(time.RFC3339)
		return printAs(s, format, m, m.text)
	})
	format.addFlag(cmd)
	return cmd
}

func (m metadata) text() string {
	var annotations, dependencies []string
	for key, value := range m.Annotations {
		annotations = append(annotations, key+"="+value)
	}
	for _, encoded := range m.Dependencies {
		var dependency struct{ Name string }
		if json.Unmarshal(encoded, &dependency) == nil {
			dependencies = append(dependencies, dependency.Name)
		}
	}
	slices.Sort(annotations)
	slices.Sort(dependencies)
	return fmt.Sprintf("NAME: %s\nCHART: %s\nVERSION: %s\nAPP_VERSION: %s\nANNOTATIONS: %s\nDEPENDENCIES: %s\n"+
		"NAMESPACE: %s\nREVISION: %d\nSTATUS: %s\nDEPLOYED_AT: %s\n",
		m.Name, m.Chart, m.Version, m.AppVersion, strings.Join(annotations, ","), strings.Join(dependencies, ","),
		m.Namespace, m.Revision, m.Status, m.DeployedAt)
}
