package auth

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func TestPolicyIsReloadedWithinASecondAndABrokenFileKeepsTheLastGoodPolicy(t *testing.T) {
	file := filepath.Join(t.TempDir(), "policy.yaml")
	write := func(text string) { require.NoError(t, os.WriteFile(file, []byte(text), 0o600)) }
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		write("callers: [{name: first, certificate: a}]")
		policy, err := FollowPolicy(slog.New(slog.NewTextHandler(&log, nil)), file)
		require.NoError(t, err)
		callerAfterASecond := func() string {
			time.Sleep(time.Second)
			return policy.Current().Callers[0].Name
		}
		first := policy.Current()
		callerAfterASecond()
		require.Same(t, first, policy.Current(), "open streams are authorized again whenever the pointer changes")

		write("callers: [{name: second, certificate: a}]")
		require.Equal(t, "second", callerAfterASecond())

		write("callers: [")
		require.Equal(t, "second", callerAfterASecond())
		require.Equal(t, "second", callerAfterASecond())
		require.Equal(t, 1, strings.Count(log.String(), "level=ERROR"))

		require.NoError(t, os.Remove(file))
		require.Equal(t, "second", callerAfterASecond())

		write("callers: [{name: third, certificate: a}]")
		require.Equal(t, "third", callerAfterASecond())
	})
}

func TestMissingPolicyFileIsAnErrorAtTheStart(t *testing.T) {
	_, err := FollowPolicy(slog.Default(), filepath.Join(t.TempDir(), "absent"))
	require.ErrorIs(t, err, os.ErrNotExist)
}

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

func TestClientCertificateIsRequiredOnlyWithACAAndWithoutTokens(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tls")
	writeCA(t, path)
	for _, test := range []struct {
		clientCA string
		tokens   bool
		want     tls.ClientAuthType
	}{
		{"", false, tls.NoClientCert},
		{path + ".crt", false, tls.RequireAndVerifyClientCert},
		{path + ".crt", true, tls.VerifyClientCertIfGiven},
	} {
		config, err := FollowTLS(slog.Default(), path+".crt", path+".key", test.clientCA, test.tokens)
		require.NoError(t, err)
		current, err := config.GetConfigForClient(nil)
		require.NoError(t, err)
		require.Equal(t, test.want, current.ClientAuth)
	}
	_, err := FollowTLS(slog.Default(), path+".crt", path+".key", path+".key", false)
	require.ErrorContains(t, err, "no PEM certificate")
}

func TestOpenConnectionLosesTrustWhenItsCertificateExpiresOrItsCAIsReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tls")
	synctest.Test(t, func(t *testing.T) {
		ca := writeCA(t, path)
		config, err := FollowTLS(slog.New(slog.DiscardHandler), path+".crt", path+".key", path+".crt", false)
		require.NoError(t, err)
		connection := func(validFor time.Duration) tls.ConnectionState {
			return tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{{NotAfter: time.Now().Add(validFor)}, ca}}}
		}
		short, long := connection(time.Minute), connection(time.Hour)
		require.NoError(t, StillTrusted(config, short))

		time.Sleep(2 * time.Minute)
		require.True(t, kdu.Is(StillTrusted(config, short), kdu.Unauthenticated))
		require.NoError(t, StillTrusted(config, long))

		writeCA(t, path)
		time.Sleep(time.Second)
		require.True(t, kdu.Is(StillTrusted(config, long), kdu.Unauthenticated))
	})
}
