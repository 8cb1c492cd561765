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

// CheckCredentials refuses credentials that no host could take. They are the request's field.
func CheckCredentials(field string, c *kdumgrv1.Credentials) error {
	refuse := func(name, why string) error { return kdu.FieldErrorf(kdu.InvalidArgument, field+name, "%s", why) }
	switch {
	case proto.Size(c) > maxCredentialsBytes:
		return kdu.FieldErrorf(kdu.LimitExceeded, field, "they are larger than the limit of %d bytes", maxCredentialsBytes)
	case c.GetToken() != "" && c.GetUsername()+c.GetPassword() != "":
		return refuse(".token", "takes the place of username and password: send one or the other")
	case c.GetPassword() != "" && c.GetUsername() == "":
		return refuse(".username", "is required with a password")
	case strings.Contains(c.GetUsername(), ":"):
		return refuse(".username", "can have no colon")
	case !httpguts.ValidHeaderFieldValue(tokenOf(c)):
		return refuse(".token", "has a line break or another control character within it")
	case c.GetCa() != "" && !x509.NewCertPool().AppendCertsFromPEM(pemOf(c.GetCa())):
		return refuse(".ca", "holds no PEM certificate: send the file's text, not its path")
	}
	if _, err := identityOf(c); err != nil {
		return refuse(".cert", "is no PEM certificate with its PEM key in `key`: send the files' text, not their paths")
	}
	return nil
}

// HasLogin reports whether the credentials say who the client is.
func HasLogin(c *kdumgrv1.Credentials) bool { return c.GetUsername()+c.GetToken()+c.GetCert() != "" }

// tokenOf drops the line break that a token has from its file.
func tokenOf(c *kdumgrv1.Credentials) string { return strings.TrimSpace(c.GetToken()) }

func pemOf(text string) []byte { return []byte(strings.TrimPrefix(text, "\uFEFF")) }

func identityOf(c *kdumgrv1.Credentials) ([]tls.Certificate, error) {
	if c.GetCert()+c.GetKey() == "" {
		return nil, nil
	}
	pair, err := tls.X509KeyPair(pemOf(c.GetCert()), pemOf(c.GetKey()))
	return []tls.Certificate{pair}, err
}

// tlsConfig trusts as the credentials say, and presents their certificate if they have one.
func tlsConfig(c *kdumgrv1.Credentials) (*tls.Config, error) {
	identity, err := identityOf(c)
	config := &tls.Config{Certificates: identity, InsecureSkipVerify: c.GetInsecureSkipTlsVerify()}
	if err == nil && c.GetCa() != "" {
		if config.RootCAs, err = x509.SystemCertPool(); err == nil {
			config.RootCAs.AppendCertsFromPEM(pemOf(c.GetCa()))
		}
	}
	return config, err
}
