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

// authFlags say how callers are authenticated, and how many calls each may have open.
type authFlags struct {
	certFile, keyFile, clientCAFile, policyFile string
	insecure                                    bool
	maxCalls, maxStreams                        int
}

func (f *authFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.certFile, "tls-cert", "", "serve TLS with the certificate in this `file`")
	flags.StringVar(&f.keyFile, "tls-key", "", "the `file` with the private key for --tls-cert")
	flags.StringVar(&f.clientCAFile, "tls-client-ca", "", "verify clients' certificates with the CA certificates in this `file`")
	flags.StringVar(&f.policyFile, "auth-file", "", "the policy `file`, which says who may do what")
	flags.BoolVar(&f.insecure, "insecure", false, "allow a --listen or --http-listen address other than loopback even without TLS or a policy")
	flags.IntVar(&f.maxCalls, "max-calls-per-caller", 2000, "how many unary calls one caller may have open")
	flags.IntVar(&f.maxStreams, "max-streams-per-caller", 1000, "how many streams one caller may have open")
}

// allowsRemote reports whether the server may listen on an address other than loopback.
func (f *authFlags) allowsRemote() bool { return f.insecure || f.certFile != "" && f.policyFile != "" }

// load checks the flags, reads their files, and returns the part of the server's settings that they decide.
func (f *authFlags) load(log *slog.Logger) (server.Settings, error) {
	switch {
	case min(f.maxCalls, f.maxStreams) < 1:
		return server.Settings{}, errors.New("--max-calls-per-caller and --max-streams-per-caller must be 1 or more")
	case (f.certFile == "") != (f.keyFile == ""):
		return server.Settings{}, errors.New("--tls-cert and --tls-key must be given together")
	case f.clientCAFile != "" && f.certFile == "":
		return server.Settings{}, errors.New("--tls-client-ca needs --tls-cert and --tls-key")
	}
	settings := server.Settings{CallsPerCaller: f.maxCalls, StreamsPerCaller: f.maxStreams}
	if f.certFile != "" {
		// With a policy, a client may send a token in place of a certificate.
		config, err := auth.LoadTLS(log, auth.TLSOptions{
			CertFile: f.certFile, KeyFile: f.keyFile, ClientCAFile: f.clientCAFile, ClientCertOptional: f.policyFile != "",
		})
		if err != nil {
			return server.Settings{}, fmt.Errorf("--tls-cert, --tls-key or --tls-client-ca: %w", err)
		}
		settings.TLS = config
	}
	if f.policyFile != "" {
		policy, err := auth.LoadPolicy(log, f.policyFile)
		if err != nil {
			return server.Settings{}, fmt.Errorf("--auth-file: %w", err)
		}
		settings.Policy = policy
	}
	return settings, nil
}

func tokenCommand() *cobra.Command {
	return &cobra.Command{
		Use: "token", Short: "Print a new token for a caller, and its hash for the policy file", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			token := rand.Text()
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "token: %s\ntoken_sha256: %s\n", token, auth.HashToken(token))
			return err
		},
	}
}
