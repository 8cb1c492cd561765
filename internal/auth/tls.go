package auth

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// TLSOptions name the files of a server's TLS configuration.
type TLSOptions struct {
	CertFile, KeyFile string
	// ClientCAFile verifies clients' certificates. If it is empty, clients are not asked for a certificate.
	ClientCAFile string
	// ClientCertOptional lets a client connect without a certificate, so that it can send a token instead.
	ClientCertOptional bool
}

// LoadTLS returns a server's TLS configuration, which follows changes to its files.
func LoadTLS(log *slog.Logger, options TLSOptions) (*tls.Config, error) {
	paths := []string{options.CertFile, options.KeyFile}
	if options.ClientCAFile != "" {
		paths = append(paths, options.ClientCAFile)
	}
	reloader, err := newReloader(log, paths, options.parse)
	if err != nil {
		return nil, err
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return reloader.Current(), nil }}, nil
}

// parse takes the contents of the certificate, the key and, if there is one, the client CA.
func (o TLSOptions) parse(contents [][]byte) (*tls.Config, error) {
	pair, err := tls.X509KeyPair(contents[0], contents[1])
	if err != nil {
		return nil, err
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}}
	if o.ClientCAFile == "" {
		return config, nil
	}
	config.ClientCAs = x509.NewCertPool()
	if !config.ClientCAs.AppendCertsFromPEM(contents[2]) {
		return nil, fmt.Errorf("%s holds no PEM certificate", o.ClientCAFile)
	}
	config.ClientAuth = tls.RequireAndVerifyClientCert
	if o.ClientCertOptional {
		config.ClientAuth = tls.VerifyClientCertIfGiven
	}
	return config, nil
}

// RecheckClientCert refuses a connection whose client certificate has expired since the handshake, or whose CA has
// been removed from the client CA file. A connection may last for months. config must come from LoadTLS.
func RecheckClientCert(config *tls.Config, state tls.ConnectionState) error {
	current, err := config.GetConfigForClient(nil)
	if err != nil {
		return err
	}
	options := x509.VerifyOptions{Roots: current.ClientCAs, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	expired := func(certificate *x509.Certificate) bool { return time.Now().After(certificate.NotAfter) }
	for _, chain := range state.VerifiedChains {
		// The handshake has checked the chain's signatures. Verifying only its root is cheap: a root that is
		// in the pool needs no signature check.
		_, err := chain[len(chain)-1].Verify(options)
		if err == nil && !slices.ContainsFunc(chain, expired) {
			return nil
		}
	}
	return kdu.Errorf(kdu.Unauthenticated,
		"this connection's client certificate has expired, or is no longer trusted: connect again with a current certificate")
}
