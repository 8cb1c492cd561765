package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/status"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

const (
	demoCluster   = "central"
	demoNamespace = "kdumgr-demo"
	demoName      = "core"
	demoChart     = "examples/nrf"
	demoInstance  = "cluster_id=" + demoCluster + " namespace=" + demoNamespace + " name=" + demoName
)

type demoFlags struct {
	kubeconfigFile string
	console        bool
}

func demoCommand() *cobra.Command {
	var f demoFlags
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Install, upgrade, break, heal and uninstall an example network function, and roll it out to three sites",
		Args:  cobra.NoArgs,
		RunE:  inSandbox(func(ctx context.Context, box *sandbox.Sandbox) error { return demo(ctx, box, f) }),
	}
	cmd.Flags().StringVar(&f.kubeconfigFile, "kubeconfig", "", "use the cluster in this `file` instead of starting one")
	cmd.Flags().BoolVar(&f.console, "console", false, "stop halfway through the rollout, and serve the console until interrupted")
	return cmd
}

func demo(ctx context.Context, box *sandbox.Sandbox, f demoFlags) error {
	archive, err := sandbox.PackChart(os.DirFS(demoChart))
	if err != nil {
		return fmt.Errorf("pack %s: %w", demoChart, err)
	}
	kubeconfig, err := demoKubeconfig(ctx, box, f.kubeconfigFile)
	if err != nil {
		return err
	}
	serveFlags := []string{"--monitor-interval=1s"}
	if f.console {
		serveFlags = append(serveFlags, "--http-listen=127.0.0.1:0")
	}
	fmt.Println("Building and starting kdumgr serve " + strings.Join(serveFlags, " "))
	binary, err := box.BuildKdumgr(ctx)
	if err != nil {
		return err
	}
	server, err := box.StartKdumgr(ctx, binary, serveFlags...)
	if err != nil {
		return err
	}
	defer func() { _ = server.Conn.Close() }()

	calls := slices.Concat(deployCalls(ctx, server, kubeconfig, archive), faultCalls(ctx, server, binary, kubeconfig))
	if f.console {
		calls = slices.Concat(calls, consoleCalls(ctx, server, binary, kubeconfig))
	} else {
		calls = slices.Concat(calls, []demoCall{uninstallCall(ctx, server)},
			fleetStartCalls(ctx, server, binary, kubeconfig), fleetEndCalls(ctx, server, binary))
	}
	if err := runCalls(calls); err != nil {
		return err
	}
	onOwnCluster := f.kubeconfigFile != ""
	if f.console {
		if err := keepConsoleOpen(ctx, server, binary, onOwnCluster); err != nil {
			return err
		}
	}
	if onOwnCluster {
		fmt.Printf("\nThe namespaces %[1]s and %[1]s-edge-* stay, as they would with Helm.\n", demoNamespace)
	}
	return nil
}

func runCalls(calls []demoCall) error {
	for _, call := range calls {
		fmt.Printf("\n> %s\n", call.request)
		start := time.Now()
		answer, err := call.do()
		if err != nil {
			return fmt.Errorf("%s: %s", status.Code(err), status.Convert(err).Message())
		}
		fmt.Printf("  [%s] %s\n", time.Since(start).Round(time.Millisecond), answer)
	}
	return nil
}

func demoKubeconfig(ctx context.Context, box *sandbox.Sandbox, file string) ([]byte, error) {
	if file != "" {
		return os.ReadFile(file)
	}
	fmt.Println("Starting a Kubernetes control plane on loopback")
	cluster, err := box.StartCluster(ctx)
	if errors.Is(err, sandbox.ErrNoInstaller) {
		return box.StartK3s(ctx)
	}
	if err != nil {
		return nil, err
	}
	return cluster.Kubeconfig, nil
}

type demoCall struct {
	request string
	do      func() (answer string, err error)
}

func deployCalls(ctx context.Context, server *sandbox.Server, kubeconfig, archive []byte) []demoCall {
	const heartbeat, replicas = "heartbeat=30", "replicaCount=3"
	set := func(text string) []*kdumgrv1.ValuesLayer {
		return []*kdumgrv1.ValuesLayer{{Source: &kdumgrv1.ValuesLayer_Set{Set: text}}}
	}
	readStatus := demoCall{"Status " + demoInstance, func() (string, error) {
		resp, err := server.Status(ctx, &kdumgrv1.StatusRequest{ClusterId: demoCluster, Namespace: demoNamespace, Name: demoName})
		return describeStatus(resp), err
	}}
	return []demoCall{
		{"InitCluster cluster_id=" + demoCluster + " kubeconfig=...", func() (string, error) {
			resp, err := server.InitCluster(ctx, &kdumgrv1.InitClusterRequest{ClusterId: demoCluster, Kubeconfig: string(kubeconfig)})
			return "registered; Kubernetes " + resp.GetCluster().GetKubernetesVersion(), err
		}},
		{"Install " + demoInstance + " chart=" + demoChart + " set=" + heartbeat, func() (string, error) {
			resp, err := server.Install(ctx, &kdumgrv1.InstallRequest{
				ClusterId: demoCluster, Namespace: demoNamespace, Name: demoName, Values: set(heartbeat),
				Chart: &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Archive{Archive: archive}},
			})
			return describeInstance(resp.GetInstance()), err
		}},
		readStatus,
		{"Upgrade " + demoInstance + " set=" + replicas, func() (string, error) {
			resp, err := server.Upgrade(ctx,
				&kdumgrv1.UpgradeRequest{ClusterId: demoCluster, Namespace: demoNamespace, Name: demoName, Values: set(replicas)})
			return describeInstance(resp.GetInstance()), err
		}},
		readStatus,
	}
}

func uninstallCall(ctx context.Context, server *sandbox.Server) demoCall {
	return demoCall{"Uninstall " + demoInstance, func() (string, error) {
		resp, err := server.Uninstall(ctx, &kdumgrv1.UninstallRequest{ClusterId: demoCluster, Namespace: demoNamespace, Name: demoName})
		return describeInstance(resp.GetInstance()), err
	}}
}

// commandCall runs a kdumgr command, which must exit with the given status.
func commandCall(ctx context.Context, server *sandbox.Server, binary, line string, exitStatus int) demoCall {
	return demoCall{"kdumgr " + line, func() (string, error) {
		cmd := exec.CommandContext(ctx, binary, strings.Fields(line)...)
		// The user's own KDUMGR_ variables are for another server.
		cmd.Env = []string{"KDUMGR_SERVER=" + server.Address}
		output, err := cmd.CombinedOutput()
		if cmd.ProcessState == nil {
			return "", err
		}
		if cmd.ProcessState.ExitCode() != exitStatus {
			return "", fmt.Errorf("%s: %s", cmd.ProcessState, output)
		}
		return strings.ReplaceAll("\n"+strings.TrimSpace(string(output)), "\n", "\n    "), nil
	}}
}

func describeInstance(i *kdumgrv1.Instance) string {
	return fmt.Sprintf("%s %s, revision %d: %s", i.GetChartName(), i.GetChartVersion(), i.GetRevision(), i.GetDescription())
}

func describeStatus(resp *kdumgrv1.StatusResponse) string {
	lines := []string{fmt.Sprintf("ready: %t", resp.GetReady())}
	for _, r := range resp.GetResources() {
		lines = append(lines, fmt.Sprintf("%-10s %-28s %s", r.GetKind(), r.GetName(),
			strings.TrimPrefix(r.GetHealth().String(), "HEALTH_")))
	}
	for _, pod := range resp.GetPods() {
		lines = append(lines, fmt.Sprintf("%-10s %-28s %s %s", "Pod", pod.GetName(), pod.GetPhase(), strings.Join(pod.GetIps(), " ")))
	}
	return strings.Join(lines, "\n    ")
}
