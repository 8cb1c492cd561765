// Package auth decides who a caller is, and what the caller may do. Policy.Identify authenticates a caller, and
// Authorizer.Authorize allows or refuses a request. Neither needs a gRPC call to be in progress.
//
// docs/access.md describes the policy file and the roles.
package auth

import (
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Role is what a caller may do on a cluster. Up to Admin, each role includes the roles before it.
type Role int

// The roles.
const (
	Viewer Role = iota + 1
	// Planner may also preview changes, and can make none.
	Planner
	Operator
	Admin
	// OwnCredentials allows only the calls that run with credentials which the caller has brought. Admin includes it.
	OwnCredentials
)

var roleNames = []string{"", "viewer", "planner", "operator", "admin", "own-credentials"}

func (r Role) includes(other Role) bool {
	if r == OwnCredentials || other == OwnCredentials {
		return r == other || r == Admin
	}
	return r >= other
}

func (r Role) String() string { return roleNames[r] }

// UnmarshalText reads a role's name in a policy file.
func (r *Role) UnmarshalText(text []byte) error {
	role := Role(slices.Index(roleNames, string(text)))
	if role < Viewer {
		return fmt.Errorf("unknown role %q: use viewer, planner, operator, admin or own-credentials", text)
	}
	*r = role
	return nil
}

// AllClusters takes the place of a cluster id to ask for a role on every cluster, present and future.
const AllClusters kdu.ClusterID = ""

// wildcard is the only pattern that grants a role on AllClusters.
const wildcard = "*"

// grant gives a role on some clusters.
type grant struct {
	Role Role
	// Clusters has patterns of cluster ids, in which * stands for any text.
	Clusters []string
}

func (g grant) covers(cluster kdu.ClusterID) bool {
	if cluster == AllClusters {
		return slices.Contains(g.Clusters, wildcard)
	}
	return slices.ContainsFunc(g.Clusters, func(pattern string) bool {
		// ParsePolicy has refused malformed patterns.
		matched, _ := path.Match(pattern, string(cluster))
		return matched || pattern == wildcard
	})
}

// Caller is an authenticated client and its roles. The zero Caller has no role.
type Caller struct {
	Name   string
	grants []grant
	// token is set if the caller has brought an OIDC token.
	token tokenClaims
}

// Anonymous is the caller on a server that has no policy. It may do everything.
var Anonymous = Caller{Name: kdu.Anonymous, grants: []grant{{Role: Admin, Clusters: []string{wildcard}}}}

// HasRole reports whether the caller has a role, or a higher one, on a cluster or on AllClusters.
func (c Caller) HasRole(role Role, cluster kdu.ClusterID) bool {
	return slices.ContainsFunc(c.grants, func(g grant) bool { return g.Role.includes(role) && g.covers(cluster) })
}

// HasRoleAnywhere reports whether the caller has a role, or a higher one, on at least one cluster.
func (c Caller) HasRoleAnywhere(role Role) bool {
	return slices.ContainsFunc(c.grants, func(g grant) bool { return g.Role.includes(role) })
}

// RequireRole returns Forbidden unless the caller has the role on each of the clusters.
func (c Caller) RequireRole(role Role, clusters ...kdu.ClusterID) error {
	for _, cluster := range clusters {
		if c.HasRole(role, cluster) {
			continue
		}
		scope := fmt.Sprintf("cluster %q", cluster)
		if cluster == AllClusters {
			scope = "all clusters"
		}
		return kdu.Errorf(kdu.Forbidden, "this request needs the role %s on %s, which the caller %q does not have", role, scope, c.Name)
	}
	return nil
}

// CanView reports whether the caller may see a record that concerns all of these clusters.
func (c Caller) CanView(clusters ...kdu.ClusterID) bool {
	return !slices.ContainsFunc(clusters, func(cluster kdu.ClusterID) bool { return !c.HasRole(Viewer, cluster) })
}

type callerKey struct{}

// WithCaller returns the context for a call by c. kdu.CallerOf finds c's name in it too.
func WithCaller(ctx context.Context, c Caller) context.Context {
	return context.WithValue(kdu.WithCaller(ctx, c.Name), callerKey{}, c)
}

// CallerOf returns the caller that WithCaller set, or the zero Caller.
func CallerOf(ctx context.Context) Caller {
	c, _ := ctx.Value(callerKey{}).(Caller)
	return c
}
