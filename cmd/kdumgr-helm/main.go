// Command kdumgr-helm takes Helm 3's command line, and does the work through a kdumgr server.
package main

import (
	"os"

	"github.com/kdumgr/kdumgr/internal/helmcli"
)

func main() { os.Exit(helmcli.Run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }
