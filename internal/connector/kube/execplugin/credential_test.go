package execplugin

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	credentialv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func certificateUntil(t *testing.T, notAfter time.Time) credentialv1.ExecCredentialStatus {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: notAfter}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	return credentialv1.ExecCredentialStatus{
		ClientCertificateData: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})),
		ClientKeyData:         string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
	}
}

func parseStatus(t *testing.T, status credentialv1.ExecCredentialStatus) (*Credential, error) {
	t.Helper()
	output, err := json.Marshal(credentialv1.ExecCredential{Status: &status})
	require.NoError(t, err)
	return parseCredential(output)
}

func TestCertificateExpiresAtTheEarlierOfItsTwoTimes(t *testing.T) {
	soon := time.Now().Add(time.Minute).Truncate(time.Second)
	later := soon.Add(24 * time.Hour)
	for _, c := range []struct {
		notAfter time.Time
		stated   *metav1.Time
	}{{soon, nil}, {soon, &metav1.Time{Time: later}}, {later, &metav1.Time{Time: soon}}} {
		status := certificateUntil(t, c.notAfter)
		status.ExpirationTimestamp = c.stated
		credential, err := parseStatus(t, status)
		require.NoError(t, err)
		require.Equal(t, KeyPair{status.ClientCertificateData, status.ClientKeyData}, credential.Certificate)
		require.Equal(t, soon.UTC(), credential.expiry.UTC())
	}
}

func TestUnusableCertificateIsRefused(t *testing.T) {
	_, err := parseStatus(t, certificateUntil(t, time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)))
	require.ErrorContains(t, err, "expired at 2020-01-01")

	status := certificateUntil(t, time.Now().Add(time.Hour))
	for _, key := range []string{"", certificateUntil(t, time.Now()).ClientKeyData} {
		status.ClientKeyData = key
		_, err = parseStatus(t, status)
		require.ErrorContains(t, err, "its key in clientKeyData")
	}
}

func TestPluginRunsAgainAfterAnExpiryOrARejection(t *testing.T) {
	plugin, path := permitScript(t, `printf '{"status": {"token": "%s"}}' "$(cat "$0.token")"`)
	next := func(token string) *Credential {
		require.NoError(t, os.WriteFile(path+".token", []byte(token), 0o600))
		credential, err := plugin.Credential()
		require.NoError(t, err)
		return credential
	}
	expire := func() { plugin.current.expiry, plugin.ranAt = time.Time{}, time.Time{} }
	first := next("1")
	require.Same(t, first, next("2"))

	plugin.Reject(first)
	require.Equal(t, "2", next("2").Token)
	plugin.Reject(first)
	require.Equal(t, "2", next("3").Token, "a late rejection of the earlier credential")

	expire()
	third := next("3")
	require.Equal(t, "3", third.Token)

	expire()
	require.Same(t, third, next(""), "the plugin fails, and the cluster may still accept the credential")
	plugin.Reject(third)
	_, err := plugin.Credential()
	require.True(t, kdu.Is(err, kdu.CredentialsUnavailable), err)
}
