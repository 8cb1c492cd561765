package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// connectionFlags say how to reach the server, and who is calling.
type connectionFlags struct {
	server, tokenFile, caFile, certFile, keyFile string
	tls                                          bool
}

func (c *connectionFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&c.server, "server", cmp.Or(os.Getenv("KDUMGR_SERVER"), "127.0.0.1:50051"),
		"the kdumgr server's `address` (KDUMGR_SERVER)")
	flags.StringVar(&c.tokenFile, "token-file", os.Getenv("KDUMGR_TOKEN_FILE"),
		"a `file` with your bearer token (KDUMGR_TOKEN_FILE, or the token itself in KDUMGR_TOKEN)")
	flags.StringVar(&c.caFile, "server-ca", os.Getenv("KDUMGR_SERVER_CA"),
		"use TLS, and verify the server's certificate with this CA `file` (KDUMGR_SERVER_CA)")
	flags.StringVar(&c.certFile, "client-cert", os.Getenv("KDUMGR_CLIENT_CERT"),
		"a `file` with your client certificate (KDUMGR_CLIENT_CERT)")
	flags.StringVar(&c.keyFile, "client-key", os.Getenv("KDUMGR_CLIENT_KEY"),
		"a `file` with the client certificate's key (KDUMGR_CLIENT_KEY)")
	flags.BoolVar(&c.tls, "tls", false, "use TLS, and verify the server's certificate with the system's CAs")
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

func (c *connectionFlags) hasToken() bool {
	return c.tokenFile != "" || os.Getenv("KDUMGR_TOKEN") != ""
}

func (c *connectionFlags) hasClientCertificate() bool { return c.certFile != "" || c.keyFile != "" }

// needsTLS reports whether a flag asks for TLS, or a token would otherwise leave this machine in plain text.
func (c *connectionFlags) needsTLS() bool {
	if c.tls || c.caFile != "" || c.hasClientCertificate() {
		return true
	}
	host, _, _ := net.SplitHostPort(c.server)
	isLoopback := host == "localhost" || net.ParseIP(host).IsLoopback()
	return c.hasToken() && !isLoopback
}

func (c *connectionFlags) transportCredentials() (credentials.TransportCredentials, error) {
	if !c.needsTLS() {
		return insecure.NewCredentials(), nil
	}
	config := &tls.Config{}
	if c.hasClientCertificate() {
		pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
		if err != nil {
			return nil, fmt.Errorf("--client-cert and --client-key: %w", explainFileError(err))
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if c.caFile != "" {
		pem, err := readFile(c.caFile)
		if err != nil {
			return nil, fmt.Errorf("--server-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--server-ca: %s contains no PEM certificate", c.caFile)
		}
	}
	return credentials.NewTLS(config), nil
}

// connect creates the session's clients. gRPC dials the server only at the first call.
func (s *session) connect() (disconnect func(), err error) {
	transport, err := s.connection.transportCredentials()
	if err != nil {
		return nil, err
	}
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithConnectParams(connectParams),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(kdumgrv1.MaxMessageSize)),
		grpc.WithUnaryInterceptor(s.retryInterceptor),
	}
	if s.connection.hasToken() {
		// Report an unreadable token file now, before gRPC can wrap the error in a status.
		if _, err := s.readToken(); err != nil {
			return nil, err
		}
		options = append(options, grpc.WithPerRPCCredentials(bearerToken(s.readToken)))
	}
	conn, err := grpc.NewClient(s.connection.server, options...)
	if err != nil {
		return nil, fmt.Errorf("--server: %w", err)
	}
	s.ChartServiceClient = kdumgrv1.NewChartServiceClient(conn)
	s.ClusterServiceClient = kdumgrv1.NewClusterServiceClient(conn)
	s.KDUServiceClient = kdumgrv1.NewKDUServiceClient(conn)
	s.OperationServiceClient = kdumgrv1.NewOperationServiceClient(conn)
	s.StackServiceClient = kdumgrv1.NewStackServiceClient(conn)
	return func() { _ = conn.Close() }, nil
}

func (s *session) readToken() (string, error) {
	if s.connection.tokenFile == "" {
		return os.Getenv("KDUMGR_TOKEN"), nil
	}
	return s.readText(s.connection.tokenFile)
}

// bearerToken reads the token again for each call, because Kubernetes rotates a service account's token file.
type bearerToken func() (string, error)

// RequireTransportSecurity is false so that a token can go to a loopback address without TLS. See needsTLS.
func (bearerToken) RequireTransportSecurity() bool { return false }

func (read bearerToken) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	token, err := read()
	if err != nil {
		return nil, err
	}
	return map[string]string{"authorization": "Bearer " + strings.TrimSpace(token)}, nil
}
