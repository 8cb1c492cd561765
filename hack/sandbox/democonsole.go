package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"

	"github.com/kdumgr/kdumgr/test/sandbox"
)

// consoleCalls follow the instance's heal, and leave something to do in the console: a wave to approve and an instance to heal.
func consoleCalls(ctx context.Context, server *sandbox.Server, binary string, kubeconfig []byte) []demoCall {
	return slices.Concat(fleetStartCalls(ctx, server, binary, kubeconfig), []demoCall{breakCall(ctx, server, kubeconfig, new(string))})
}

// keepConsoleOpen returns once ctx has ended. On the user's own cluster, it first removes what the demo has installed.
func keepConsoleOpen(ctx context.Context, server *sandbox.Server, binary string, onOwnCluster bool) error {
	fmt.Printf(`
The console is at %s
The instance %s is degraded, so heal it. The fleet nrf waits for you to approve its next wave.
For the command line: export KDUMGR_SERVER=%s
Ctrl-C ends the demo.
`, server.HTTPURL, demoName, server.Address)
	<-ctx.Done()
	if !onOwnCluster {
		return nil
	}
	// A second Ctrl-C gives up.
	ctx, stop := signal.NotifyContext(context.WithoutCancel(ctx), os.Interrupt)
	defer stop()
	return runCalls([]demoCall{
		commandCall(ctx, server, binary, "fleet delete nrf --uninstall", 0),
		commandCall(ctx, server, binary, "uninstall "+demoName+" -c "+demoCluster+" -n "+demoNamespace, 0),
	})
}
