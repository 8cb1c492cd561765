package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// connection is the flags that say how to reach the server, and who is calling.
type connection struct {
	server, tokenFile, ca, cert, key string
	tls                              bool
}

func (c *connection) add(flags *pflag.FlagSet) {
	flags.StringVar(&c.server, "server", cmp.Or(os.Getenv("KDUMGR_SERVER"), "127.0.0.1:50051"), "the service's `address` (KDUMGR_SERVER)")
	flags.StringVar(&c.tokenFile, "token-file", os.Getenv("KDUMGR_TOKEN_FILE"), "the `file` of a bearer token (KDUMGR_TOKEN_FILE, or the token in KDUMGR_TOKEN)")
	flags.StringVar(&c.ca, "server-ca", os.Getenv("KDUMGR_SERVER_CA"), "trust the service's certificate by this `file` (KDUMGR_SERVER_CA)")
	flags.StringVar(&c.cert, "client-cert", os.Getenv("KDUMGR_CLIENT_CERT"), "the `file` of a client certificate (KDUMGR_CLIENT_CERT)")
	flags.StringVar(&c.key, "client-key", os.Getenv("KDUMGR_CLIENT_KEY"), "the `file` of its key (KDUMGR_CLIENT_KEY)")
	flags.BoolVar(&c.tls, "tls", false, "use TLS, with the system's authorities")
}

// givenConnection returns those of the flags that were given, for another command.
func givenConnection(flags *pflag.FlagSet) (text string) {
	own := pflag.NewFlagSet("", pflag.ContinueOnError)
	new(connection).add(own)
	flags.Visit(func(flag *pflag.Flag) {
		if own.Lookup(flag.Name) != nil {
			text += fmt.Sprintf(" --%s='%s'", flag.Name, strings.ReplaceAll(flag.Value.String(), "'", `'\''`))
		}
	})
	return text
}

// dialOptions use TLS if any flag needs it, and for a token that would leave the machine.
func (s *session) dialOptions() ([]grpc.DialOption, error) {
	c, transport := s.connection, insecure.NewCredentials()
	host, _, _ := net.SplitHostPort(c.server)
	hasToken, local := c.tokenFile+os.Getenv("KDUMGR_TOKEN") != "", host == "localhost" || net.ParseIP(host).IsLoopback()
	if c.tls || c.ca+c.cert+c.key != "" || hasToken && !local {
		config, err := c.tlsConfig()
		if err != nil {
			return nil, err
		}
		transport = credentials.NewTLS(config)
	}
	options := []grpc.DialOption{grpc.WithTransportCredentials(transport)}
	if hasToken {
		if _, err := (bearer{s}).GetRequestMetadata(s.ctx); err != nil {
			return nil, err
		}
		options = append(options, grpc.WithPerRPCCredentials(bearer{s}))
	}
	return options, nil
}

func (c connection) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{}
	if c.cert+c.key != "" {
		pair, err := tls.LoadX509KeyPair(c.cert, c.key)
		if err != nil {
			return nil, fmt.Errorf("--client-cert and --client-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if c.ca != "" {
		text, err := os.ReadFile(c.ca)
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("--server-ca: %w", cmp.Or(err, errors.New("it holds no PEM certificate")))
		}
	}
	return config, nil
}

// bearer reads the token for each call, as Kubernetes replaces a service account's.
type bearer struct{ *session }

func (bearer) RequireTransportSecurity() bool { return false }

func (b bearer) GetRequestMetadata(context.Context, ...string) (_ map[string]string, err error) {
	token := os.Getenv("KDUMGR_TOKEN")
	if b.tokenFile != "" {
		token, err = b.readText(b.tokenFile)
	}
	return map[string]string{"authorization": "Bearer " + strings.TrimSpace(token)}, err
}
