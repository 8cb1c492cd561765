package main

import (
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/egress"
)

// reachFlags say where callers may have the server connect, and what they may have it run.
type reachFlags struct {
	allow, deny []string
	programs    string
}

func (f *reachFlags) add(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.allow, "egress-allow", nil, "connect only to these `ranges`, addresses and host names")
	flags.StringSliceVar(&f.deny, "egress-deny", nil, "never connect to these `ranges` and addresses")
	flags.StringVar(&f.programs, "allow-exec", "", "the `file` of the credential programs that kubeconfigs may use")
}

func (f *reachFlags) open() (reach connector.KubeconfigPolicy, err error) {
	policy, err := egress.Parse(f.allow, f.deny)
	if err != nil {
		return reach, err
	}
	var programs []byte
	if f.programs != "" {
		programs, err = os.ReadFile(f.programs)
	}
	if err == nil {
		reach, err = connector.NewKubeconfigPolicy(policy, programs)
	}
	if err != nil {
		return reach, fmt.Errorf("--allow-exec: %w", err)
	}
	return reach, nil
}
