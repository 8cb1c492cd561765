// Package client is what kdumgr's command-line programs share: the connection to the server, and the retries that carry a call
// through the server's restart and a proxy's timeouts.
package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// DefaultServer is where `kdumgr serve` listens by default.
const DefaultServer = "127.0.0.1:50051"

// Settings say how to reach the server, and who is calling.
type Settings struct {
	Server string
	// TokenFile wins over Token.
	Token, TokenFile          string
	CAFile, CertFile, KeyFile string
	TLS                       bool
	// ReadText reads TokenFile.
	ReadText func(name string) (string, error)
}

// SettingError is a fault in the settings. Names has the settings at fault, such as "server-ca".
type SettingError struct {
	Names []string
	Err   error
}

func (e *SettingError) Error() string {
	return fmt.Sprintf("%s: %v", strings.Join(e.Names, " and "), e.Err)
}

// HasIdentity reports whether the settings say who is calling.
func (s Settings) HasIdentity() bool { return s.hasToken() || s.hasClientCertificate() }

func (s Settings) hasToken() bool { return s.TokenFile != "" || s.Token != "" }

func (s Settings) hasClientCertificate() bool { return s.CertFile != "" || s.KeyFile != "" }

// needsTLS reports whether a setting asks for TLS, or a token would otherwise leave this machine in plain text.
func (s Settings) needsTLS() bool {
	if s.TLS || s.CAFile != "" || s.hasClientCertificate() {
		return true
	}
	host, _, _ := net.SplitHostPort(s.Server)
	isLoopback := host == "localhost" || net.ParseIP(host).IsLoopback()
	return s.hasToken() && !isLoopback
}

func (s Settings) transportCredentials() (credentials.TransportCredentials, error) {
	if !s.needsTLS() {
		return insecure.NewCredentials(), nil
	}
	config := &tls.Config{}
	if s.hasClientCertificate() {
		pair, err := tls.LoadX509KeyPair(s.CertFile, s.KeyFile)
		if err != nil {
			return nil, &SettingError{[]string{"client-cert", "client-key"}, err}
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if s.CAFile != "" {
		pem, err := os.ReadFile(s.CAFile)
		if err != nil {
			return nil, &SettingError{[]string{"server-ca"}, err}
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, &SettingError{[]string{"server-ca"}, fmt.Errorf("%s contains no PEM certificate", s.CAFile)}
		}
	}
	return credentials.NewTLS(config), nil
}

func (s Settings) readToken() (string, error) {
	if s.TokenFile == "" {
		return s.Token, nil
	}
	return s.ReadText(s.TokenFile)
}

// Client calls a server. Its unary calls are retried as by Retry.
type Client struct {
	Services

	settings Settings
	conn     *grpc.ClientConn
	// serverAnswered is whether any call has reached the server.
	serverAnswered atomic.Bool
}

// New returns a client, which the caller must close. gRPC dials the server only at the first call.
func New(settings Settings, options ...grpc.DialOption) (*Client, error) {
	transport, err := settings.transportCredentials()
	if err != nil {
		return nil, err
	}
	c := &Client{settings: settings}
	options = append(options,
		grpc.WithTransportCredentials(transport),
		grpc.WithConnectParams(connectParams),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(kdumgrv1.MaxMessageSize)),
		grpc.WithUnaryInterceptor(c.retryInterceptor),
		// A call may wait for half an hour. Without pings it would never notice that the server's machine is gone.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second, Timeout: 20 * time.Second}),
		// The server publishes no service config, and looking for one would cost each run a DNS query.
		grpc.WithDisableServiceConfig(),
	)
	if settings.hasToken() {
		// Report an unreadable token file now, before gRPC can wrap the error in a status.
		if _, err := settings.readToken(); err != nil {
			return nil, err
		}
		options = append(options, grpc.WithPerRPCCredentials(bearerToken(settings.readToken)))
	}
	c.conn, err = grpc.NewClient(settings.Server, options...)
	if err != nil {
		return nil, &SettingError{[]string{"server"}, err}
	}
	c.Services = NewServices(c.conn)
	return c, nil
}

// Close closes the connection.
func (c *Client) Close() { _ = c.conn.Close() }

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
