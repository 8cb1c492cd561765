package auth

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Policy is the content of a policy file. It does not change.
type Policy struct {
	Issuers []*issuer
	Callers []entry
}

// entry is one caller, or one group of them.
type entry struct {
	Name        string
	Certificate string
	TokenHash   string `yaml:"token_sha256"`
	OIDC        struct{ Issuer, Subject, Group string }
	Grants      []grant
}

var (
	callerName     = regexp.MustCompile(`^[A-Za-z0-9][-A-Za-z0-9._@]{0,127}$`)
	clusterPattern = regexp.MustCompile(`^[-A-Za-z0-9._*]+$`)
)

// HashOf returns what a policy keeps of a token.
func HashOf(token string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(token))) }

// ParsePolicy refuses a policy that has anything in it which would be ignored.
func ParsePolicy(text []byte, log *slog.Logger) (*Policy, error) {
	p, decoder := &Policy{}, yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(p); errors.Is(err, io.EOF) {
		return nil, errors.New("it is empty: write `callers: []` to let nobody in")
	} else if err != nil {
		return nil, err
	}
	if !errors.Is(decoder.Decode(&yaml.Node{}), io.EOF) {
		return nil, errors.New("it goes on after its first document")
	}
	for i, issuer := range p.Issuers {
		if err := issuer.prepare(log); err != nil {
			return nil, fmt.Errorf("issuers[%d]: %w", i, err)
		}
	}
	taken := map[string]bool{}
	for i := range p.Callers {
		e := &p.Callers[i]
		e.TokenHash = strings.ToLower(e.TokenHash)
		err := p.check(e)
		for field, value := range map[string]string{"name": e.Name, "certificate": e.Certificate, "token_sha256": e.TokenHash} {
			if value != "" && taken[field+value] {
				err = cmp.Or(err, fmt.Errorf("an earlier caller has the same %s", field))
			}
			taken[field+value] = true
		}
		if err != nil {
			return nil, fmt.Errorf("callers[%d]: %w", i, err)
		}
	}
	return p, nil
}

func (p *Policy) check(e *entry) error {
	_, isHash := kdu.ParseDigest("sha256:" + e.TokenHash)
	switch oidc := e.OIDC; {
	case !callerName.MatchString(e.Name) || e.Name == kdu.Anonymous:
		return fmt.Errorf("%q is no caller's name: use letters, digits, '.', '_', '-' and '@'", e.Name)
	case e.Certificate+e.TokenHash+oidc.Issuer == "":
		return errors.New("needs a certificate, a token_sha256 or an oidc.issuer to be known by")
	case e.TokenHash != "" && (!isHash || strings.Contains(e.TokenHash, ":")):
		return errors.New("token_sha256 must be the 64 hexadecimal digits that `kdumgr token` prints, not the token")
	case oidc.Issuer+oidc.Subject+oidc.Group != "" && (p.issuer(oidc.Issuer) == nil || (oidc.Subject == "") == (oidc.Group == "")):
		return errors.New("oidc needs the url of one of `issuers`, and either a subject or a group")
	}
	for _, g := range e.Grants {
		if g.Role == 0 || len(g.Clusters) == 0 || slices.ContainsFunc(g.Clusters, func(id string) bool { return !clusterPattern.MatchString(id) }) {
			return errors.New(`each grant needs a role and clusters: ids, in which * stands for any text`)
		}
	}
	return nil
}

func (p *Policy) issuer(url string) *issuer {
	if i := slices.IndexFunc(p.Issuers, func(other *issuer) bool { return other.URL == url }); i >= 0 {
		return p.Issuers[i]
	}
	return nil
}

// Identify returns the caller of a token or, without one, of a client certificate that has been verified.
func (p *Policy) Identify(ctx context.Context, token string, certificate *x509.Certificate) (Caller, error) {
	var known func(entry) bool
	why, hash := "the token is not known", HashOf(token)
	switch {
	case token != "":
		known = func(e entry) bool { return e.TokenHash == hash }
	case certificate != nil:
		names := append([]string{certificate.Subject.CommonName}, certificate.DNSNames...)
		for _, uri := range certificate.URIs {
			names = append(names, uri.String())
		}
		why = fmt.Sprintf("the policy has no caller with the certificate %.200q", names)
		known = func(e entry) bool { return e.Certificate != "" && slices.Contains(names, e.Certificate) }
	default:
		return Caller{}, kdu.Errorf(kdu.Unauthenticated, "send a bearer token or a client certificate")
	}
	if i := slices.IndexFunc(p.Callers, known); i >= 0 {
		return Caller{p.Callers[i].Name, p.Callers[i].Grants}, nil
	}
	if issuer := p.issuer(claimedIssuer(token)); issuer != nil {
		return p.identifyBy(ctx, issuer, token)
	}
	return Caller{}, kdu.Errorf(kdu.Unauthenticated, "%s", why)
}

// identifyBy gives a subject its own grants and those of its groups. Members of a group are told apart.
func (p *Policy) identifyBy(ctx context.Context, by *issuer, token string) (caller Caller, err error) {
	subject, groups, err := by.verify(ctx, token)
	if err != nil {
		return Caller{}, err
	}
	for _, e := range p.Callers {
		switch {
		case e.OIDC.Issuer != by.URL:
		case e.OIDC.Subject != "" && e.OIDC.Subject == subject:
			caller = Caller{e.Name, slices.Concat(caller.grants, e.Grants)}
		case e.OIDC.Group != "" && slices.Contains(groups, e.OIDC.Group):
			caller = Caller{cmp.Or(caller.Name, e.Name+"/"+subject), slices.Concat(caller.grants, e.Grants)}
		}
	}
	if caller.Name == "" {
		return Caller{}, kdu.Errorf(kdu.Unauthenticated, "the policy has no caller for the subject %.200q of %s, or for its groups", subject, by.URL)
	}
	return caller, nil
}
