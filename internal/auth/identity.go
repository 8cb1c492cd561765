package auth

import (
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

// Identity returns what must be stored of a caller for work that goes on after its call. It has no roles and no credentials.
func (c Caller) Identity() *recordv1.Identity {
	return &recordv1.Identity{Name: c.Name, Issuer: c.token.issuer, Subject: c.token.subject, Groups: c.token.groups}
}

// tokenClaims is what an OIDC token has said of its bearer.
type tokenClaims struct {
	issuer, subject string
	groups          []string
}

// Directory finds the present roles of stored identities. It is safe for concurrent use.
type Directory struct {
	// Policy is nil if every caller may do everything.
	Policy *Reloader[*Policy]
}

// Caller returns the caller with the roles that the present policy gives an identity. If the policy no longer knows the
// identity, the caller has no role.
func (d Directory) Caller(identity *recordv1.Identity) Caller {
	if d.Policy == nil {
		return Anonymous
	}
	policy := d.Policy.Current()
	if identity.GetIssuer() != "" {
		return policy.callerWithClaims(tokenClaims{identity.GetIssuer(), identity.GetSubject(), identity.GetGroups()})
	}
	for _, entry := range policy.Callers {
		if entry.Name == identity.GetName() && (entry.TokenHash != "" || entry.Certificate != "") {
			return Caller{Name: entry.Name, grants: entry.Grants}
		}
	}
	return Caller{}
}
