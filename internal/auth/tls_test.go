package auth

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// writeCA writes a self-signed certificate to path+".crt", and its key to path+".key".
func writeCA(t *testing.T, path string) *x509.Certificate {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Now(), NotAfter: time.Now().Add(24 * time.Hour),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path+".crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	require.NoError(t, os.WriteFile(path+".key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	certificate, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	return certificate
}

func loadTestTLS(path, clientCA string, optional bool) (*tls.Config, error) {
	options := TLSOptions{CertFile: path + ".crt", KeyFile: path + ".key", ClientCAFile: clientCA, ClientCertOptional: optional}
	return LoadTLS(slog.New(slog.DiscardHandler), options)
}

func TestClientCertificateIsRequiredWithACAUnlessItIsOptional(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tls")
	writeCA(t, path)
	for _, test := range []struct {
		clientCA string
		optional bool
		want     tls.ClientAuthType
	}{
		{"", false, tls.NoClientCert},
		{path + ".crt", false, tls.RequireAndVerifyClientCert},
		{path + ".crt", true, tls.VerifyClientCertIfGiven},
	} {
		config, err := loadTestTLS(path, test.clientCA, test.optional)
		require.NoError(t, err)
		current, err := config.GetConfigForClient(nil)
		require.NoError(t, err)
		require.Equal(t, test.want, current.ClientAuth)
	}
	_, err := loadTestTLS(path, path+".key", false)
	require.ErrorContains(t, err, "no PEM certificate")
}

func TestOpenConnectionLosesTrustWhenItsCertificateExpiresOrItsCAIsReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tls")
	synctest.Test(t, func(t *testing.T) {
		ca := writeCA(t, path)
		config, err := loadTestTLS(path, path+".crt", false)
		require.NoError(t, err)
		connection := func(validFor time.Duration) tls.ConnectionState {
			return tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{{NotAfter: time.Now().Add(validFor)}, ca}}}
		}
		short, long := connection(time.Minute), connection(time.Hour)
		require.NoError(t, RecheckClientCert(config, short))

		time.Sleep(2 * time.Minute)
		require.True(t, kdu.Is(RecheckClientCert(config, short), kdu.Unauthenticated))
		require.NoError(t, RecheckClientCert(config, long))

		writeCA(t, path)
		time.Sleep(time.Second)
		require.True(t, kdu.Is(RecheckClientCert(config, long), kdu.Unauthenticated))
	})
}
