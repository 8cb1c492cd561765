package security

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	credentialv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// clientCertificate returns a certificate that the cluster's CA has signed. It shares the CA's key.
func clientCertificate(f *Fixture, subject pkix.Name) credentialv1.ExecCredentialStatus {
	ca, err := tls.X509KeyPair(Env.Cluster.Config.CertData, Env.Cluster.Config.KeyData)
	require.NoError(f, err)
	template := &x509.Certificate{
		Subject: subject, NotBefore: ca.Leaf.NotBefore, NotAfter: ca.Leaf.NotAfter, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, ca.Leaf.PublicKey, ca.PrivateKey)
	require.NoError(f, err)
	text, err := cert.EncodeCertificates(&x509.Certificate{Raw: der})
	require.NoError(f, err)
	return credentialv1.ExecCredentialStatus{ClientCertificateData: string(text), ClientKeyData: string(Env.Cluster.Config.KeyData)}
}

func TestCredentialProgramsCertificateIsUsedAndRotated(t *testing.T) {
	f := NewFixture(t)
	dir := f.WriteDir(Files{"login": "#!/bin/sh\n" + `exec cat "$0.json"`})
	require.NoError(t, os.Chmod(dir+"/login", 0o700))
	willPrint := func(status credentialv1.ExecCredentialStatus) {
		text, err := json.Marshal(credentialv1.ExecCredential{Status: &status})
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(dir+"/next", text, 0o600))
		require.NoError(t, os.Rename(dir+"/next", dir+"/login.json"))
	}
	f = f.OnServer(f.StartServer("--allow-exec=" + f.WriteFile("programs.yaml", fmt.Appendf(nil,
		`programs: [{command: login, path: %q, server: 'https://127\.0\.0\.1:\d+'}]`, dir+"/login"))))
	statusSays := func(text string) func() bool {
		return func() bool { return strings.Contains(fmt.Sprint(ErrOf(f.TryStatus())), text) }
	}

	admin := clientCertificate(f, pkix.Name{CommonName: "first", Organization: []string{"system:masters"}})
	admin.ExpirationTimestamp = &metav1.Time{Time: time.Now()}
	willPrint(admin)
	f = f.RegisterCluster(f.Kubeconfig(WithUser(api.AuthInfo{
		Exec: &api.ExecConfig{APIVersion: "client.authentication.k8s.io/v1", Command: "login"},
	})))
	f.Install(f.ChartOf(ConfigMap))

	// The cluster would go on accepting the open connection, so only the expiry can lead to another certificate.
	otherCert, otherKey, err := sandbox.NewIdentity()
	require.NoError(t, err)
	willPrint(credentialv1.ExecCredentialStatus{ClientCertificateData: string(otherCert), ClientKeyData: string(otherKey)})
	f.Eventually("the certificate of another CA is rejected", statusSays("rejects the kubeconfig's credentials"))

	// That certificate is far from its expiry, so only the rejection can lead to another.
	willPrint(clientCertificate(f, pkix.Name{CommonName: "second"}))
	f.Eventually("the cluster sees another user", statusSays(`User "second" cannot`))
}
