// Command kdumgr runs network functions, packaged as Helm charts, on Kubernetes clusters.
package main

import (
	"os"

	"github.com/spf13/cobra"
)

func main() {
	root := &cobra.Command{
		Use:          "kdumgr",
		Short:        "Run network functions, packaged as Helm charts, on Kubernetes clusters",
		SilenceUsage: true,
	}
	root.AddCommand(serveCommand())
	if root.Execute() != nil {
		os.Exit(1)
	}
}
