// Package cli is the commands that call a server. They know it only by its gRPC API.
package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Packer reads local charts as Helm does.
type Packer struct {
	// Pack returns the archive of a chart's directory.
	Pack func(directory string) ([]byte, error)
	// DropIgnored removes the files that their .helmignore names.
	DropIgnored func(files map[string][]byte) error
}

// session is one command's run.
type session struct {
	kdumgrv1.ChartServiceClient
	kdumgrv1.ClusterServiceClient
	kdumgrv1.KDUServiceClient
	kdumgrv1.OperationServiceClient
	kdumgrv1.StackServiceClient

	Packer
	ctx context.Context
	in  io.Reader
	// out has results, and log progress and warnings.
	out, log io.Writer
	// reached is whether the server has ever answered.
	reached atomic.Bool
	// origins has the file or the flag that each field of the request came from.
	origins map[string]string
	// given repeats the flags that named the server and the caller.
	given string

	connection
	format             format
	cluster, namespace string
	operation          operationFlags
}

// Commands returns the commands that call a server.
func Commands(pack Packer) []*cobra.Command {
	s := &session{Packer: pack, origins: map[string]string{}}
	return []*cobra.Command{
		s.clusterCommands(), s.repoCommands(), s.stackCommands(), s.operationCommands(),
		s.install(), s.upgrade(), s.diff(), s.uninstall(), s.rollback(), s.scale(), s.heal(), s.test(), s.adopt(),
		s.status(), s.list(), s.history(), s.get(), s.logs(), s.template(), s.show(), s.upload(),
	}
}

// command returns one that connects, and runs until it ends or is interrupted.
func (s *session) command(use, short string, args cobra.PositionalArgs, run func(args []string) error) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: args, RunE: func(cmd *cobra.Command, args []string) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		s.in, s.out, s.log = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
		s.given = givenConnection(cmd.Flags())
		return s.connected(ctx, func() error { return s.explain(run(args)) })
	}}
	if cmd.Name() == "list" {
		cmd.Aliases = []string{"ls"}
	}
	s.add(cmd.Flags())
	cmd.Flags().VarP(&s.format, "output", "o", "print the response as json or yaml")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{string(asJSON), string(asYAML)}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (s *session) connected(ctx context.Context, run func() error) error {
	s.ctx = ctx
	options, err := s.dialOptions()
	if err != nil {
		return err
	}
	conn, err := grpc.NewClient(s.server, append(options, grpc.WithConnectParams(connectParams),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(kdumgrv1.MaxMessageSize)), grpc.WithUnaryInterceptor(s.repeatCall))...)
	if err != nil {
		return fmt.Errorf("--server: %w", err)
	}
	defer func() { _ = conn.Close() }()
	s.ChartServiceClient, s.ClusterServiceClient = kdumgrv1.NewChartServiceClient(conn), kdumgrv1.NewClusterServiceClient(conn)
	s.KDUServiceClient, s.OperationServiceClient = kdumgrv1.NewKDUServiceClient(conn), kdumgrv1.NewOperationServiceClient(conn)
	s.StackServiceClient = kdumgrv1.NewStackServiceClient(conn)
	return run()
}

func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	// Without a function of its own, cobra would take an unknown subcommand for a success.
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

// withCluster adds the flag that names a cluster.
func (s *session) withCluster(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVarP(&s.cluster, "cluster", "c", os.Getenv("KDUMGR_CLUSTER"), "the cluster's `id` (KDUMGR_CLUSTER)")
	_ = cmd.RegisterFlagCompletionFunc("cluster", s.completing(s.clusterIDs))
	return cmd
}

// withPlace adds the flags that name a cluster and a namespace.
func (s *session) withPlace(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVarP(&s.namespace, "namespace", "n", "", "the `namespace`")
	return s.withCluster(cmd)
}

// forInstance is withPlace for a command whose first argument is an instance.
func (s *session) forInstance(cmd *cobra.Command) *cobra.Command {
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return s.completing(s.instanceNames)(cmd, args, typed)
	}
	return s.withPlace(cmd)
}

// completing asks the server for a shell's completions, and offers none if that is slow.
func (s *session) completing(list func() ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
		defer cancel()
		s.log = io.Discard
		_ = s.connected(ctx, func() (err error) {
			names, err = list()
			return err
		})
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

func (s *session) clusterIDs() (ids []string, err error) {
	resp, err := allPages(s, &kdumgrv1.ListClustersRequest{}, s.ListClusters)
	for _, cluster := range resp.GetClusters() {
		ids = append(ids, cluster.GetId())
	}
	return ids, err
}

func (s *session) instanceNames() (names []string, err error) {
	resp, err := allPages(s, &kdumgrv1.ListInstancesRequest{ClusterId: s.cluster, Namespace: s.namespace}, s.ListInstances)
	for _, instance := range resp.GetInstances() {
		names = append(names, instance.GetName())
	}
	return names, err
}
