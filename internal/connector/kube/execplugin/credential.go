package execplugin

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	credentialv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"
)

// Credential is what a plugin has printed: a bearer token, a client certificate, or both. It is immutable.
type Credential struct {
	Token       string
	Certificate KeyPair
	// expiry is when the plugin has to run again.
	expiry time.Time
}

// KeyPair is a client certificate and its key, in PEM. The zero value means no certificate.
type KeyPair struct{ Cert, Key string }

// parseCredential reads a plugin's output. Its error continues a sentence whose subject is the plugin, and quotes no output.
func parseCredential(output []byte) (*Credential, error) {
	errEmpty := errors.New("did not print an ExecCredential with a token or a client certificate")
	var printed credentialv1.ExecCredential
	if err := json.Unmarshal(output, &printed); err != nil || printed.Status == nil {
		return nil, errEmpty
	}
	status := printed.Status
	credential := &Credential{
		Token: status.Token, Certificate: KeyPair{status.ClientCertificateData, status.ClientKeyData}, expiry: time.Now().Add(maxAge),
	}
	if status.ExpirationTimestamp != nil {
		credential.expiry = status.ExpirationTimestamp.Time
	}
	if credential.Certificate == (KeyPair{}) {
		if credential.Token == "" {
			return nil, errEmpty
		}
		return credential, nil
	}
	pair, err := tls.X509KeyPair([]byte(status.ClientCertificateData), []byte(status.ClientKeyData))
	if err != nil {
		return nil, errors.New("did not print a certificate in clientCertificateData and its key in clientKeyData, both in PEM")
	}
	notAfter := pair.Leaf.NotAfter
	if time.Now().After(notAfter) {
		return nil, fmt.Errorf("printed a client certificate that expired at %s", notAfter.UTC().Format(time.RFC3339))
	}
	if notAfter.Before(credential.expiry) {
		credential.expiry = notAfter
	}
	return credential, nil
}
