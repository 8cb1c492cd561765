// Command kdumgr runs network functions, packaged as Helm charts, on Kubernetes clusters.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/kdumgr/kdumgr/internal/connector"
)

func main() {
	root := &cobra.Command{
		Use:          "kdumgr",
		Short:        "Run network functions, packaged as Helm charts, on Kubernetes clusters",
		SilenceUsage: true,
	}
	root.AddCommand(serveCommand(), &cobra.Command{
		Use: connector.WorkerCommand, Hidden: true, Run: func(*cobra.Command, []string) { connector.ServeWorker() },
	})
	if root.Execute() != nil {
		os.Exit(1)
	}
}
