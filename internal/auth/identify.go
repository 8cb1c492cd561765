package auth

import (
	"context"
	"crypto/x509"
	"slices"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Identify returns the caller that a bearer token belongs to. If the token is empty, it goes by the client
// certificate instead, which may be nil and must have been verified.
func (p *Policy) Identify(ctx context.Context, token string, certificate *x509.Certificate) (Caller, error) {
	switch {
	case token != "":
		return p.identifyByToken(ctx, token)
	case certificate != nil:
		return p.identifyByCertificate(certificate)
	default:
		return Caller{}, kdu.Errorf(kdu.Unauthenticated, "this server needs credentials: send a bearer token or a client certificate")
	}
}

func (p *Policy) identifyByToken(ctx context.Context, token string) (Caller, error) {
	hash := HashToken(token)
	for _, entry := range p.Callers {
		if entry.TokenHash == hash {
			return Caller{Name: entry.Name, grants: entry.Grants}, nil
		}
	}
	if issuer := p.findIssuer(claimedIssuer(token)); issuer != nil {
		return p.identifyByOIDC(ctx, issuer, token)
	}
	return Caller{}, kdu.Errorf(kdu.Unauthenticated, "the token is not known: the server's policy has neither its hash nor its issuer")
}

func (p *Policy) identifyByCertificate(certificate *x509.Certificate) (Caller, error) {
	names := append([]string{certificate.Subject.CommonName}, certificate.DNSNames...)
	for _, uri := range certificate.URIs {
		names = append(names, uri.String())
	}
	for _, entry := range p.Callers {
		if entry.Certificate != "" && slices.Contains(names, entry.Certificate) {
			return Caller{Name: entry.Name, grants: entry.Grants}, nil
		}
	}
	return Caller{}, kdu.Errorf(kdu.Unauthenticated, "the policy has no caller for a certificate with the names %.200q", names)
}

func (p *Policy) identifyByOIDC(ctx context.Context, issuer *issuer, token string) (Caller, error) {
	subject, groups, err := issuer.verify(ctx, token)
	if err != nil {
		return Caller{}, err
	}
	caller := p.callerWithClaims(tokenClaims{issuer.URL, subject, groups})
	if caller.Name == "" {
		return Caller{}, kdu.Errorf(kdu.Unauthenticated,
			"the policy has no caller for the subject %.200q of the issuer %s, or for any of the subject's groups", subject, issuer.URL)
	}
	return caller, nil
}

// callerWithClaims gives a token's subject the grants of its own entry and of all its groups. A subject without
// an entry of its own is named "<entry of its first group>/<subject>", so that a group's members can be told apart.
// If no entry applies, the caller has no name.
func (p *Policy) callerWithClaims(token tokenClaims) Caller {
	caller := Caller{token: token}
	for _, entry := range p.Callers {
		isSubject := entry.OIDC.Subject != "" && entry.OIDC.Subject == token.subject
		isMember := entry.OIDC.Group != "" && slices.Contains(token.groups, entry.OIDC.Group)
		if entry.OIDC.Issuer != token.issuer || !isSubject && !isMember {
			continue
		}
		caller.grants = append(caller.grants, entry.Grants...)
		if isSubject {
			caller.Name = entry.Name
		} else if caller.Name == "" {
			caller.Name = entry.Name + "/" + token.subject
		}
	}
	return caller
}
