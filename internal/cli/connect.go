package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kdumgr/kdumgr/internal/client"
)

// connectionFlags say how to reach the server, and who is calling.
type connectionFlags struct{ client.Settings }

func (c *connectionFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&c.Server, "server", cmp.Or(os.Getenv("KDUMGR_SERVER"), client.DefaultServer),
		"the kdumgr server's `address` (KDUMGR_SERVER)")
	flags.StringVar(&c.TokenFile, "token-file", os.Getenv("KDUMGR_TOKEN_FILE"),
		"a `file` with your bearer token (KDUMGR_TOKEN_FILE, or the token itself in KDUMGR_TOKEN)")
	flags.StringVar(&c.CAFile, "server-ca", os.Getenv("KDUMGR_SERVER_CA"),
		"use TLS, and verify the server's certificate with this CA `file` (KDUMGR_SERVER_CA)")
	flags.StringVar(&c.CertFile, "client-cert", os.Getenv("KDUMGR_CLIENT_CERT"),
		"a `file` with your client certificate (KDUMGR_CLIENT_CERT)")
	flags.StringVar(&c.KeyFile, "client-key", os.Getenv("KDUMGR_CLIENT_KEY"),
		"a `file` with the client certificate's key (KDUMGR_CLIENT_KEY)")
	flags.BoolVar(&c.TLS, "tls", false, "use TLS, and verify the server's certificate with the system's CAs")
}

// typedConnectionFlags returns the connection flags that the user typed, each after a space.
// A suggested command ends with them, so that it reaches the same server as the same caller.
func typedConnectionFlags(flags *pflag.FlagSet) string {
	known := pflag.NewFlagSet("", pflag.ContinueOnError)
	new(connectionFlags).register(known)
	var typed strings.Builder
	flags.Visit(func(flag *pflag.Flag) {
		if known.Lookup(flag.Name) != nil {
			fmt.Fprintf(&typed, " --%s=%s", flag.Name, shellQuote(flag.Value.String()))
		}
	})
	return typed.String()
}

func shellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// connect creates the session's clients. gRPC dials the server only at the first call.
func (s *session) connect() (disconnect func(), err error) {
	if scheme, _, _ := strings.Cut(s.connection.Server, "://"); scheme == "http" || scheme == "https" {
		return nil, fmt.Errorf("--server: %q is a URL: give the host and port of the server's --listen, such as %s",
			s.connection.Server, client.DefaultServer)
	}
	s.connection.Token = os.Getenv("KDUMGR_TOKEN")
	s.connection.ReadText = s.readText
	s.Client, err = client.New(s.connection.Settings)
	if bad, ok := errors.AsType[*client.SettingError](err); ok {
		return nil, fmt.Errorf("--%s: %w", strings.Join(bad.Names, " and --"), explainFileError(bad.Err))
	}
	if err != nil {
		return nil, err
	}
	return s.Close, nil
}
