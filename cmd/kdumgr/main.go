// Command kdumgr runs network functions, packaged as Helm charts, on Kubernetes clusters.
package main

import (
	"errors"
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
	root.AddCommand(serveCommand(), tokenCommand(), keyCommand(), resealCommand(), &cobra.Command{
		Use: connector.WorkerCommand, Hidden: true, Run: func(*cobra.Command, []string) { connector.ServeWorker() },
	})
	root.AddCommand(cli.Commands(cli.Packer{Pack: connector.PackLocal, DropIgnored: connector.DropIgnored})...)
	switch err := root.Execute(); {
	case errors.Is(err, cli.ErrInterrupted):
		// As shells report a SIGINT.
		os.Exit(130)
	case err != nil:
		os.Exit(1)
	}
}
