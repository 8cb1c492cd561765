package main

import (
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/egress"
)

// egressFlags limit what a caller can make the server do: where it connects, and which credential programs it runs.
type egressFlags struct {
	allow, deny   []string
	allowExecFile string
}

func (f *egressFlags) add(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.allow, "egress-allow", nil, "connect only to these `ranges`, addresses and host names")
	flags.StringSliceVar(&f.deny, "egress-deny", nil, "never connect to these `ranges` and addresses")
	flags.StringVar(&f.allowExecFile, "allow-exec", "", "the `file` that lists the credential programs that kubeconfigs may use")
}

func (f *egressFlags) load() (connector.KubeconfigPolicy, error) {
	rules, err := egress.Parse(f.allow, f.deny)
	if err != nil {
		return connector.KubeconfigPolicy{}, err
	}
	var programs []byte
	if f.allowExecFile != "" {
		programs, err = os.ReadFile(f.allowExecFile)
		if err != nil {
			return connector.KubeconfigPolicy{}, fmt.Errorf("--allow-exec: %w", err)
		}
	}
	policy, err := connector.NewKubeconfigPolicy(rules, programs)
	if err != nil {
		return connector.KubeconfigPolicy{}, fmt.Errorf("--allow-exec: %w", err)
	}
	return policy, nil
}
