// Command kdumgr runs network functions, packaged as Helm charts, on Kubernetes clusters.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/kdumgr/kdumgr/internal/cli"
	"github.com/kdumgr/kdumgr/internal/connector"
)

func main() {
	root := &cobra.Command{
		Use:          "kdumgr",
		Short:        "Run network functions, packaged as Helm charts, on Kubernetes clusters",
		SilenceUsage: true,
	}
	root.SetFlagErrorFunc(cli.ExplainFlagError)
	root.AddCommand(serveCommand(), tokenCommand(), keyCommand(), resealCommand())
	// A server starts its worker processes by running its own binary with this command.
	root.AddCommand(&cobra.Command{
		Use: connector.WorkerCommand, Hidden: true, Run: func(*cobra.Command, []string) { connector.ServeWorker() },
	})
	root.AddCommand(cli.Commands(cli.Packer{Pack: connector.PackLocal, DropIgnored: connector.DropIgnored})...)
	os.Exit(cli.ExitStatus(cli.Execute(root, os.Args[1:])))
}
