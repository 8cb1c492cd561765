package helmcli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kdumgr/kdumgr/internal/helmcli/repos"
)

func (s *session) repoCommands() *cobra.Command {
	return newGroup("repo", "Manage the repositories in Helm's repositories.yaml", nil,
		s.repoAddCommand(), s.repoListCommand(), s.repoUpdateCommand(), s.repoRemoveCommand())
}

func (s *session) repoAddCommand() *cobra.Command {
	var repository repos.Repository
	var forceUpdate, passwordOnStdin bool
	cmd := newCommand("add [NAME] [URL]", "Add a repository", 2, 2, func(args []string) error {
		repository.Name, repository.URL = args[0], args[1]
		if err := s.readPassword(&repository, passwordOnStdin); err != nil {
			return err
		}
		return s.addRepository(repository, forceUpdate)
	})
	flags := cmd.Flags()
	flags.StringVar(&repository.Username, "username", "", "the repository's user")
	flags.StringVar(&repository.Password, "password", "", "the repository's password")
	flags.BoolVar(&passwordOnStdin, "password-stdin", false, "read the password from the standard input")
	flags.BoolVar(&repository.PassCredentials, "pass-credentials", false, "send the credentials to other hosts too")
	flags.BoolVar(&forceUpdate, "force-update", false, "replace a repository of the same name")
	flags.Bool("no-update", false, "do not replace a repository of the same name, which is the default")
	flags.Bool("allow-deprecated-repos", false, "allow the retired official repositories, as kdumgr-helm always does")
	addTLSFlags(flags, &repository, "insecure-skip-tls-verify")
	return cmd
}

// readPassword never prompts, because the program's callers are mostly other programs.
func (s *session) readPassword(login *repos.Repository, onStdin bool) error {
	if onStdin {
		text, err := s.readText("-")
		if err != nil {
			return err
		}
		login.Password = strings.TrimSuffix(strings.TrimSuffix(text, "\n"), "\r")
	}
	if login.Username != "" && login.Password == "" {
		return errors.New("--username needs --password or --password-stdin")
	}
	return nil
}

func (s *session) addRepository(repository repos.Repository, forceUpdate bool) error {
	if strings.Contains(repository.Name, "/") {
		return fmt.Errorf("repository name (%s) contains '/', please specify a different name without '/'", repository.Name)
	}
	outcome := "has been added to your repositories"
	err := s.env.repositories().Change(s.ctx, func(all []repos.Repository) ([]repos.Repository, error) {
		i := slices.IndexFunc(all, func(other repos.Repository) bool { return other.Name == repository.Name })
		switch {
		case i >= 0 && !forceUpdate && all[i] == repository:
			outcome = "already exists with the same configuration, skipping"
			return all, nil
		case i >= 0 && !forceUpdate:
			return nil, fmt.Errorf("repository name (%s) already exists, please specify a different name", repository.Name)
		}
		if _, err := s.updateIndex(repository); isServerFailure(err) {
			return nil, explain(err)
		} else if err != nil {
			return nil, fmt.Errorf(badRepository+": %w", repository.URL, explain(err))
		}
		if i < 0 {
			return append(all, repository), nil
		}
		all[i] = repository
		return all, nil
	})
	if err != nil {
		return err
	}
	return s.printf("%q %s\n", repository.Name, outcome)
}

func (s *session) repoListCommand() *cobra.Command {
	type row struct {
		Name string `json:"name"`
		URL  string `json:"url"`
	}
	var format outputFormat
	cmd := newCommand("list", "List the repositories", 0, 0, func([]string) error {
		all, err := s.env.repositories().List()
		if err != nil {
			return err
		}
		if len(all) == 0 && format == formatTable {
			return errors.New("no repositories to show")
		}
		rows, lines := []row{}, [][]string{{"NAME", "URL"}}
		for _, repository := range all {
			rows, lines = append(rows, row{repository.Name, repository.URL}), append(lines, []string{repository.Name, repository.URL})
		}
		return printAs(s, format, rows, func() string { return table(0, lines) })
	}, "ls")
	format.addFlag(cmd)
	return cmd
}

func (s *session) repoUpdateCommand() *cobra.Command {
	var mustSucceed bool
	cmd := newCommand("update [REPO1 [REPO2 ...]]", "Read the repositories' indexes again", 0, unlimited, func(names []string) error {
		all, err := s.env.repositories().List()
		if err != nil {
			return err
		}
		if len(all) == 0 {
			return errors.New("no repositories found. You must add one before updating")
		}
		for _, name := range names {
			if !slices.ContainsFunc(all, func(r repos.Repository) bool { return r.Name == name }) {
				return fmt.Errorf("no repositories found matching '%s'.  Nothing will be updated", name)
			}
		}
		chosen := slices.DeleteFunc(all, func(r repos.Repository) bool { return len(names) > 0 && !slices.Contains(names, r.Name) })
		return s.updateRepositories(chosen, mustSucceed)
	}, "up")
	cmd.Flags().BoolVar(&mustSucceed, "fail-on-repo-update-fail", false, "fail if any repository cannot be read")
	return cmd
}

func (s *session) repoRemoveCommand() *cobra.Command {
	return newCommand("remove [REPO1 [REPO2 ...]]", "Remove repositories", 1, unlimited, func(names []string) error {
		for _, name := range names {
			if err := s.env.repositories().Remove(s.ctx, name); err != nil {
				return err
			}
			if err := s.printf("%q has been removed from your repositories\n", name); err != nil {
				return err
			}
		}
		return nil
	}, "rm")
}
