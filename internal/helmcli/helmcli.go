// Package helmcli is kdumgr-helm: it takes Helm 3's command line, does the work through the gRPC API, and prints what Helm
// prints. It has Helm's defaults, and not the API's. deploy.go shows the path of an install or an upgrade.
package helmcli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kdumgr/kdumgr/internal/client"
	"github.com/kdumgr/kdumgr/internal/connector/local"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// session is the state of one run.
type session struct {
	// ctx ends at SIGINT or SIGTERM.
	ctx   context.Context
	stdin io.Reader
	// stdout is the only output of a command that succeeds. OSM would take any text on the standard error for the output.
	stdout io.Writer
	env    environment
	// wordsByLayer has, for each values layer that the command sends, the words with which an error about that layer begins.
	wordsByLayer []string

	// client and connected are set at their first use, by server and cluster.
	client    *client.Client
	connected *kdumgrv1.ConnectClusterResponse
	// monitor is the setting of that name. It is read together with the settings of client.
	monitor bool
}

// Run runs a Helm command line, and returns its exit code.
func Run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	local.SilenceLibraries()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends the program at once.
	context.AfterFunc(ctx, stop)
	s := &session{ctx: ctx, stdin: stdin, stdout: stdout}
	defer s.disconnect()

	root := s.rootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if _, _, err := root.Find(args); err != nil {
		root.AddCommand(s.pluginCommands(stderr)...)
	}
	err := root.Execute()
	if err == nil {
		return 0
	}
	_, _ = fmt.Fprintf(stderr, "Error: %s\n", s.nameLayers(explainUsage(err).Error()))
	if failed, ok := errors.AsType[*pluginError](err); ok {
		return failed.exitCode
	}
	return 1
}

func (s *session) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:          "helm",
		Short:        "Helm 3's command line, run through the kdumgr server at $KDUMGR_SERVER",
		SilenceUsage: true, SilenceErrors: true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	s.env.addFlags(root.PersistentFlags())
	root.AddCommand(
		s.installCommand(), s.upgradeCommand(), s.rollbackCommand(), s.uninstallCommand(), s.testCommand(),
		s.statusCommand(), s.listCommand(), s.historyCommand(), s.getCommands(),
		s.templateCommand(), s.showCommands(), s.pullCommand(), s.dependencyCommands(),
		s.repoCommands(), s.searchCommands(), s.registryCommands(),
		s.versionCommand(), s.envCommand(), s.pluginListCommands(),
	)
	return root
}

// unlimited is a command's highest number of arguments if it takes any number.
const unlimited = math.MaxInt

// newCommand returns a command that takes from fewest to most arguments.
func newCommand(use, short string, fewest, most int, run func(args []string) error, aliases ...string) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Aliases: aliases,
		Args: func(cmd *cobra.Command, args []string) error { return checkArgumentCount(cmd, len(args), fewest, most) },
		RunE: func(_ *cobra.Command, args []string) error { return run(args) },
	}
}

func checkArgumentCount(cmd *cobra.Command, count, fewest, most int) error {
	arguments := func(n int) string {
		if n == 1 {
			return "1 argument"
		}
		return fmt.Sprintf("%d arguments", n)
	}
	var problem string
	switch {
	case count >= fewest && count <= most:
		return nil
	case most == 0:
		problem = "accepts no arguments"
	case fewest == most:
		problem = "requires " + arguments(most)
	case count < fewest:
		problem = "requires at least " + arguments(fewest)
	default:
		problem = "accepts at most " + arguments(most)
	}
	return fmt.Errorf("%q %s\n\nUsage:  %s", cmd.CommandPath(), problem, cmd.UseLine())
}

// newGroup returns a command that only holds subcommands.
func newGroup(use, short string, aliases []string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Aliases: aliases, Args: cobra.NoArgs}
	// Without RunE, cobra would exit with 0 for an unknown subcommand.
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(commands...)
	return cmd
}

// explainUsage says of an unknown command or flag that Helm itself may have it.
func explainUsage(err error) error {
	if text := err.Error(); strings.HasPrefix(text, "unknown flag") || strings.HasPrefix(text, "unknown shorthand flag") ||
		strings.HasPrefix(text, "unknown command") {
		return fmt.Errorf("%s\nThis helm is kdumgr-helm, which does not support that. For what it supports, use --help", strings.TrimSpace(text))
	}
	return err
}
