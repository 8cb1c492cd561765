// Command sandbox runs kdumgr's demo, a control plane to experiment on, and the pinned tools. Run it
// from the root of the checkout.
package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kdumgr/kdumgr/internal/sandbox"
)

func main() {
	root := &cobra.Command{Use: "sandbox", SilenceUsage: true}
	root.AddCommand(demoCommand(), &cobra.Command{
		Use:   "up",
		Short: "Run a control plane and MongoDB until interrupted",
		Args:  cobra.NoArgs,
		RunE:  inSandbox(up),
	}, &cobra.Command{
		Use:       "which TOOL",
		Short:     "Print the path of a pinned tool, after installing it if need be",
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		ValidArgs: slices.Sorted(maps.Keys(tools)),
		RunE: func(cmd *cobra.Command, args []string) error {
			path, err := tools[args[0]].Path(cmd.Context())
			if err == nil {
				fmt.Println(path)
			}
			return err
		},
	})
	if root.Execute() != nil {
		os.Exit(1)
	}
}

var tools = map[string]sandbox.Tool{
	"buf": sandbox.Buf, "golangci-lint": sandbox.GolangciLint, "grpcurl": sandbox.Grpcurl, "helm3": sandbox.Helm3, "helm4": sandbox.Helm4,
	"kubectl": sandbox.Kubectl,
}

// inSandbox runs a command in a new sandbox, which is closed when it returns or is interrupted.
func inSandbox(run func(context.Context, *sandbox.Sandbox) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		box, err := sandbox.New()
		if err != nil {
			return err
		}
		return errors.Join(run(ctx, box), box.Close())
	}
}

func up(ctx context.Context, box *sandbox.Sandbox) error {
	cluster, err := box.StartCluster(ctx)
	if err != nil {
		return err
	}
	mongo, err := box.StartMongo(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("kubeconfig: %s\nMongoDB:    %s\nCtrl-C stops both and removes their data.\n", cluster.KubeconfigFile, mongo)
	<-ctx.Done()
	return nil
}
