package remote

import (
	"crypto/tls"
	"crypto/x509"
	"strings"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const maxCredentialsBytes = 1 << 20

// CheckCredentials refuses credentials that no host could accept. field is their name in the request.
func CheckCredentials(field string, c *kdumgrv1.Credentials) error {
	invalid := func(subfield, why string) error {
		return kdu.FieldErrorf(kdu.InvalidArgument, field+"."+subfield, "%s", why)
	}
	switch {
	case proto.Size(c) > maxCredentialsBytes:
		return kdu.FieldErrorf(kdu.LimitExceeded, field, "are larger than the limit of %d bytes", maxCredentialsBytes)
	case c.GetToken() != "" && (c.GetUsername() != "" || c.GetPassword() != ""):
		return invalid("token", "cannot be combined with a username or a password: send one or the other")
	case c.GetPassword() != "" && c.GetUsername() == "":
		return invalid("username", "is required with a password")
	case strings.Contains(c.GetUsername(), ":"):
		return invalid("username", "must not contain a colon")
	case !httpguts.ValidHeaderFieldValue(bearerToken(c)):
		return invalid("token", "must not contain a line break or another control character")
	case c.GetCa() != "" && !x509.NewCertPool().AppendCertsFromPEM(pemBytes(c.GetCa())):
		return invalid("ca", "holds no PEM certificate: send the file's text, not its path")
	}
	if _, err := clientCertificates(c); err != nil {
		return invalid("cert", "is not a PEM certificate that matches the PEM key in `key`: send the files' text, not their paths")
	}
	return nil
}

// HasLogin reports whether the credentials identify the client: by a username, a token or a certificate.
func HasLogin(c *kdumgrv1.Credentials) bool {
	return c.GetUsername() != "" || c.GetToken() != "" || c.GetCert() != ""
}

// bearerToken trims the token, because a token that was read from a file ends in a line break.
func bearerToken(c *kdumgrv1.Credentials) string { return strings.TrimSpace(c.GetToken()) }

// pemBytes removes the byte-order mark that some editors write.
func pemBytes(text string) []byte { return []byte(strings.TrimPrefix(text, "\uFEFF")) }

func clientCertificates(c *kdumgrv1.Credentials) ([]tls.Certificate, error) {
	if c.GetCert() == "" && c.GetKey() == "" {
		return nil, nil
	}
	pair, err := tls.X509KeyPair(pemBytes(c.GetCert()), pemBytes(c.GetKey()))
	if err != nil {
		return nil, err
	}
	return []tls.Certificate{pair}, nil
}

// tlsConfig trusts the credentials' CA as well as the system's CAs, and presents their client certificate.
func tlsConfig(c *kdumgrv1.Credentials) (*tls.Config, error) {
	certificates, err := clientCertificates(c)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{Certificates: certificates, InsecureSkipVerify: c.GetInsecureSkipTlsVerify()}
	if c.GetCa() == "" {
		return config, nil
	}
	config.RootCAs, err = x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	config.RootCAs.AppendCertsFromPEM(pemBytes(c.GetCa()))
	return config, nil
}
