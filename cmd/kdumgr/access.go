package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/server"
)

// accessFlags say who may call.
type accessFlags struct {
	cert, key, clientCA, policy string
	insecure                    bool
	calls, streams              int
}

func (f *accessFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.cert, "tls-cert", "", "serve TLS with the certificate in this `file`")
	flags.StringVar(&f.key, "tls-key", "", "the `file` of its key")
	flags.StringVar(&f.clientCA, "tls-client-ca", "", "verify clients' certificates by this `file`")
	flags.StringVar(&f.policy, "auth-file", "", "the policy `file`, which says who may do what")
	flags.BoolVar(&f.insecure, "insecure", false, "listen beyond loopback even without TLS or a policy")
	flags.IntVar(&f.calls, "max-calls-per-caller", 2000, "refuse a call while its caller has so many open")
	flags.IntVar(&f.streams, "max-streams-per-caller", 1000, "the same for streams")
}

func (f *accessFlags) exposable() bool { return f.insecure || f.cert != "" && f.policy != "" }

func (f *accessFlags) open(log *slog.Logger) (s server.Settings, err error) {
	s = server.Settings{CallsPerCaller: f.calls, StreamsPerCaller: f.streams}
	switch {
	case min(f.calls, f.streams) < 1:
		return s, errors.New("--max-calls-per-caller and --max-streams-per-caller must be 1 or more")
	case (f.cert == "") != (f.key == ""), f.clientCA != "" && f.cert == "":
		return s, errors.New("--tls-cert and --tls-key go together, and --tls-client-ca needs them")
	case f.cert != "":
		if s.TLS, err = auth.FollowTLS(log, f.cert, f.key, f.clientCA, f.policy != ""); err != nil {
			return s, fmt.Errorf("--tls-cert, --tls-key or --tls-client-ca: %w", err)
		}
	}
	if f.policy != "" {
		if s.Policy, err = auth.FollowPolicy(log, f.policy); err != nil {
			return s, fmt.Errorf("--auth-file: %w", err)
		}
	}
	return s, nil
}

func tokenCommand() *cobra.Command {
	return &cobra.Command{
		Use: "token", Short: "Print a new token for a caller, and its hash for the policy file", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			token := rand.Text()
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "token: %s\ntoken_sha256: %s\n", token, auth.HashOf(token))
			return err
		},
	}
}
