// Command sandbox runs kdumgr's demo, starts a control plane for experiments or for tests, and installs the pinned tools.
// Run it from the root of the checkout.
package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kdumgr/kdumgr/test/sandbox"
)

func main() {
	root := &cobra.Command{Use: "sandbox", SilenceUsage: true}
	root.AddCommand(demoCommand(), &cobra.Command{
		Use:   "up",
		Short: "Run a control plane and MongoDB until interrupted",
		Args:  cobra.NoArgs,
		RunE:  inSandbox(up),
	}, &cobra.Command{
		Use:   "run -- COMMAND [ARG...]",
		Short: "Run a command whose end-to-end tests share one control plane, one MongoDB and one build of kdumgr",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return inSandbox(func(ctx context.Context, box *sandbox.Sandbox) error { return runShared(ctx, box, args) })(cmd, args)
		},
	}, &cobra.Command{
		Use:       "which TOOL",
		Short:     "Print the path of a pinned tool, after installing it if need be",
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		ValidArgs: slices.Sorted(maps.Keys(tools)),
		RunE: func(cmd *cobra.Command, args []string) error {
			path, err := tools[args[0]].Path(cmd.Context())
			if err != nil {
				return err
			}
			fmt.Println(path)
			return nil
		},
	})
	if root.Execute() != nil {
		os.Exit(1)
	}
}

var tools = map[string]sandbox.Tool{
	"buf": sandbox.Buf, "golangci-lint": sandbox.GolangciLint, "grpcurl": sandbox.Grpcurl, "helm3": sandbox.Helm3, "helm4": sandbox.Helm4,
	"kubectl": sandbox.Kubectl, "promtool": sandbox.Promtool,
}

// inSandbox runs a command in a new sandbox, which is closed when the command returns or is interrupted.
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

func runShared(ctx context.Context, box *sandbox.Sandbox, args []string) error {
	// Everything but the shared mongod gets a lower priority. mongod's storage engine often yields the processor, so
	// among busy processes of its own priority it needs many seconds to create a collection, and meanwhile delays other requests.
	const niceness = 15
	box.ControlPlaneNiceness = niceness
	cmd := exec.CommandContext(ctx, "nice", append([]string{"-n", strconv.Itoa(niceness)}, args...)...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	// Without -v, `go test` does not show that a test has skipped.
	if _, err := sandbox.FindChromium(); err != nil {
		defer fmt.Fprintf(os.Stderr, "Left out: the console's tests in a browser, because %v.\n", err)
	}
	shared, err := box.StartShared(ctx)
	if errors.Is(err, sandbox.ErrNoInstaller) {
		// Each test then gets the same error, and decides whether to skip or to fail.
		return cmd.Run()
	}
	if err != nil {
		return err
	}
	variable, err := shared.Variable()
	if err != nil {
		return err
	}
	cmd.Env = append(os.Environ(), variable)
	return cmd.Run()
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
