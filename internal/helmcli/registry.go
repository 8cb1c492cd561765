package helmcli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kdumgr/kdumgr/internal/helmcli/repos"
)

func (s *session) registryCommands() *cobra.Command {
	logout := newCommand("logout [host]", "Remove a registry's login", 1, 1, func(args []string) error {
		return repos.Logins{File: s.env.registryConfig}.Delete(s.ctx, args[0])
	})
	return newGroup("registry", "Manage the logins in Helm's registry/config.json", nil, s.loginCommand(), logout)
}

func (s *session) loginCommand() *cobra.Command {
	var login repos.Repository
	var passwordOnStdin, plainHTTP bool
	cmd := newCommand("login [host]", "Check a registry's login, and save it", 1, 1, func(args []string) error {
		if err := s.readPassword(&login, passwordOnStdin); err != nil {
			return err
		}
		if login.Username == "" {
			return errors.New("give --username, and --password or --password-stdin")
		}
		login.URL = "oci://" + repos.HostOf(args[0])
		if _, err := s.fetchIndex(login, plainHTTP); isServerFailure(err) {
			return explain(err)
		} else if err != nil {
			return fmt.Errorf("authenticating to %q: %w", args[0], explain(err))
		}
		return repos.Logins{File: s.env.registryConfig}.Put(s.ctx, login)
	})
	flags := cmd.Flags()
	flags.StringVarP(&login.Username, "username", "u", "", "the registry's user")
	flags.StringVarP(&login.Password, "password", "p", "", "the registry's password")
	flags.BoolVar(&passwordOnStdin, "password-stdin", false, "read the password from the standard input")
	flags.BoolVar(&plainHTTP, "plain-http", false, "reach the registry over HTTP")
	addTLSFlags(flags, &login, "insecure")
	return cmd
}
