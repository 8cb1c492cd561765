package auth

import (
	"strings"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Grants returns the caller's roles as the API shows them.
func (c Caller) Grants() []*kdumgrv1.Grant {
	var grants []*kdumgrv1.Grant
	for _, g := range c.grants {
		name := "ROLE_" + strings.ToUpper(strings.ReplaceAll(g.Role.String(), "-", "_"))
		grants = append(grants, &kdumgrv1.Grant{Role: kdumgrv1.Role(kdumgrv1.Role_value[name]), Clusters: g.Clusters})
	}
	return grants
}
