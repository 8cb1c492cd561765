package helmcli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kdumgr/kdumgr/internal/connector/local"
	"github.com/kdumgr/kdumgr/internal/helmcli/repos"
)

type dependencyFlags struct {
	chart       chartFlags
	skipRefresh bool
}

func (s *session) dependencyCommands() *cobra.Command {
	command := func(use, short string, run func(string, dependencyFlags) error, aliases ...string) *cobra.Command {
		var f dependencyFlags
		cmd := newCommand(use, short, 0, 1, func(args []string) error { return run(filepath.Clean(append(args, ".")[0]), f) }, aliases...)
		flags := cmd.Flags()
		f.chart.addVerifyFlags(flags)
		addTLSFlags(flags, &f.chart.login, "insecure-skip-tls-verify")
		flags.StringVar(&f.chart.login.Username, "username", "", "the user for registries")
		flags.StringVar(&f.chart.login.Password, "password", "", "the password for registries")
		flags.BoolVar(&f.skipRefresh, "skip-refresh", false, "do not update the repositories' indexes first")
		return cmd
	}
	return newGroup("dependency", "Fetch a chart's dependencies", []string{"dep", "dependencies"},
		command("build CHART", "Fill charts/ with the versions in Chart.lock", s.buildDependencies),
		command("update CHART", "Fill charts/ with the newest versions that Chart.yaml allows", s.updateDependencies, "up"))
}

// dependencies is a chart's directory whose dependencies are being fetched.
type dependencies struct {
	*session
	flags     dependencyFlags
	directory string
	added     []repos.Repository
	lock      local.Lock
	// declared has a URL in place of each repository's alias.
	declared []local.Dependency
}

func (s *session) openDependencies(directory string, f dependencyFlags) (*dependencies, error) {
	if info, err := os.Stat(directory); err != nil {
		return nil, fmt.Errorf("could not find %s: %w", directory, err)
	} else if !info.IsDir() {
		return nil, errors.New("only unpacked charts can be updated")
	}
	chart, err := local.LoadChart(directory)
	if err != nil {
		return nil, err
	}
	d := &dependencies{session: s, flags: f, directory: directory, declared: chart.Dependencies()}
	d.added, err = s.env.repositories().List()
	if err != nil {
		return nil, err
	}
	urls := map[string]string{}
	for _, repository := range d.added {
		urls["@"+repository.Name], urls["alias:"+repository.Name] = repository.URL, repository.URL
	}
	for i, dependency := range d.declared {
		d.declared[i].Repository = cmp.Or(urls[dependency.Repository], dependency.Repository)
		if named := d.declared[i].Repository; named != "" && !strings.Contains(named, "://") {
			return nil, fmt.Errorf("no repository definition for %s. Please add them via 'helm repo add'", named)
		}
	}
	d.lock = chart.Lock(urls)
	return d, nil
}

func (s *session) updateDependencies(directory string, f dependencyFlags) error {
	d, err := s.openDependencies(directory, f)
	if err != nil {
		return err
	}
	return d.update()
}

func (s *session) buildDependencies(directory string, f dependencyFlags) error {
	d, err := s.openDependencies(directory, f)
	if err != nil {
		return err
	}
	if !d.lock.Exists() {
		return d.update()
	}
	locked, err := d.lock.Dependencies()
	if err != nil {
		return err
	}
	if unknown := d.unknownRepositories(locked); len(unknown) > 0 {
		return fmt.Errorf("no repository definition for %s. Please add the missing repos via 'helm repo add'", strings.Join(unknown, ", "))
	}
	if err := d.refresh(); err != nil {
		return err
	}
	_, err = d.save(locked)
	return err
}

func (d *dependencies) update() error {
	if len(d.declared) == 0 {
		return nil
	}
	if unknown := d.unknownRepositories(d.declared); len(unknown) > 0 && !d.flags.skipRefresh {
		var report strings.Builder
		report.WriteString("Getting updates for unmanaged Helm repositories...\n")
		for _, address := range unknown {
			if _, err := d.fetchIndex(repos.Repository{URL: address}, false); err != nil {
				return fmt.Errorf("unable to get an update from the %q chart repository: %w", address, explain(err))
			}
			fmt.Fprintf(&report, "...Successfully got an update from the %q chart repository\n", address)
		}
		if err := d.printf("%s", &report); err != nil {
			return err
		}
	}
	if err := d.refresh(); err != nil {
		return err
	}
	locked, err := d.save(d.declared)
	if err != nil {
		return err
	}
	return d.lock.Write(d.directory, locked)
}

func (d *dependencies) refresh() error {
	if d.flags.skipRefresh || len(d.added) == 0 {
		return nil
	}
	return d.updateRepositories(d.added, false)
}

func (d *dependencies) addedRepository(address string) (repos.Repository, bool) {
	for _, repository := range d.added {
		if strings.TrimRight(repository.URL, "/") == strings.TrimRight(address, "/") {
			return repository, true
		}
	}
	return repos.Repository{}, false
}

// unknownRepositories returns the URLs of the web repositories that were not added.
func (d *dependencies) unknownRepositories(all []local.Dependency) (unknown []string) {
	for _, dependency := range all {
		if _, added := d.addedRepository(dependency.Repository); strings.HasPrefix(dependency.Repository, "http") && !added {
			unknown = append(unknown, dependency.Repository)
		}
	}
	return unknown
}
