// Package cli has the kdumgr commands that call a server. They know the server only by its gRPC API.
package cli

import (
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kdumgr/kdumgr/internal/client"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Packer reads local charts as Helm does. The caller supplies it, because this package does not import Helm.
type Packer struct {
	// Pack returns the archive of a chart's directory.
	Pack func(directory string) ([]byte, error)
	// DropIgnored removes from files the entries that files[".helmignore"] matches.
	DropIgnored func(files map[string][]byte) error
}

// session is the state of the running command. All commands share one session, since a process runs only one of them.
type session struct {
	*client.Client

	packer Packer
	cmd    *cobra.Command
	ctx    context.Context
	stdin  io.Reader
	// stdout gets results. stderr gets progress and warnings.
	stdout, stderr io.Writer

	// These flags are common to many commands.
	connection         connectionFlags
	format             outputFormat
	cluster, namespace string
	requestID          string
	async              bool
	detailedExitCode   bool

	// result is the JSON object that the command prints at its end, if --output asks for one.
	result jsonObject
	// diagnosis is that of the operation which the command has followed to its end.
	diagnosis []*kdumgrv1.Resource
	// isStream is whether the command prints a document for each response.
	isStream bool
	// inlineBytes is the size of the archives that a plan's request has so far.
	inlineBytes int

	// translator puts the server's errors and warnings into the command line's words.
	translator translator
}

// Commands returns the commands that call a server.
func Commands(packer Packer) []*cobra.Command {
	s := &session{packer: packer}
	return []*cobra.Command{
		s.clusterCommands(), s.repoCommands(), s.stackCommands(), s.fleetCommands(), s.operationCommands(), s.subscriptionCommands(),
		s.installCommand(), s.upgradeCommand(), s.diffCommand(), s.uninstallCommand(),
		s.rollbackCommand(), s.scaleCommand(), s.healCommand(), s.testCommand(), s.adoptCommand(),
		s.statusCommand(), s.listCommand(), s.historyCommand(), s.getCommands(), s.logsCommand(), s.eventsCommand(),
		s.templateCommand(), s.showCommands(), s.uploadCommand(), s.pullCommand(), s.versionCommand(), s.whoamiCommand(),
	}
}

// newCommand returns a command that connects to the server and calls run.
func (s *session) newCommand(use, short string, validArgs cobra.PositionalArgs, run func(args []string) error) *cobra.Command {
	return s.newUnconnectedCommand(use, short, validArgs, func(args []string) error {
		disconnect, err := s.connect()
		if err != nil {
			return err
		}
		defer disconnect()
		return run(args)
	})
}

// newUnconnectedCommand is newCommand for a run that connects by itself. SIGINT and SIGTERM cancel the session's context.
func (s *session) newUnconnectedCommand(use, short string, validArgs cobra.PositionalArgs, run func(args []string) error) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: withUsageOnError(validArgs)}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		s.cmd, s.ctx = cmd, ctx
		s.stdin, s.stdout, s.stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
		s.translator = newTranslator(cmd)
		return s.finish(s.explain(run(args)))
	}
	cmd.SetFlagErrorFunc(ExplainFlagError)
	if cmd.Name() == "list" {
		cmd.Aliases = []string{"ls"}
	}
	s.connection.register(cmd.Flags())
	cmd.Flags().VarP(&s.format, "output", "o", "print the server's response as json or yaml")
	formats := []string{string(formatJSON), string(formatYAML)}
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

// newGroup returns a command that only holds subcommands.
func newGroup(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}
	// Without RunE, cobra would exit with 0 for an unknown subcommand.
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.SetFlagErrorFunc(explainGroupFlagError)
	cmd.AddCommand(commands...)
	return cmd
}

// withCluster adds --cluster.
func (s *session) withCluster(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVarP(&s.cluster, "cluster", "c", os.Getenv("KDUMGR_CLUSTER"), "the cluster's `id` (KDUMGR_CLUSTER)")
	_ = cmd.RegisterFlagCompletionFunc("cluster", s.completeFrom(s.clusterIDs))
	return cmd
}

// withClusterAndNamespace adds --cluster and --namespace.
func (s *session) withClusterAndNamespace(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVarP(&s.namespace, "namespace", "n", "", "the Kubernetes `namespace`")
	return s.withCluster(cmd)
}

// withInstance adds --cluster and --namespace, and has the shell complete the first argument with instances' names.
func (s *session) withInstance(cmd *cobra.Command) *cobra.Command {
	cmd.ValidArgsFunction = s.completeInstance
	return s.withClusterAndNamespace(cmd)
}

// withOperationFlags adds the flags of a command that starts an operation.
func (s *session) withOperationFlags(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&s.async, "async", false, "print the operation's id as soon as the server accepts it, and exit")
	cmd.Flags().StringVar(&s.requestID, "request-id", "",
		"an `id` of your choice; the same command with the same id joins the first operation")
	return cmd
}

// optionalArg returns the argument at an index, or "" if there are fewer arguments.
func optionalArg(args []string, index int) string {
	if index >= len(args) {
		return ""
	}
	return args[index]
}

// nameAndChart splits the arguments "[NAME] CHART".
func nameAndChart(args []string) (name, chart string) {
	if len(args) == 1 {
		return "", args[0]
	}
	return args[0], args[1]
}
