// Package auth knows who a caller is and what they may do. docs/access.md describes its files.
package auth

import (
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Role is what a caller may do on a cluster. Each includes those before it.
type Role int

// The roles.
const (
	Viewer Role = iota + 1
	Operator
	Admin
)

var roleNames = []string{"", "viewer", "operator", "admin"}

func (r Role) String() string { return roleNames[r] }

// UnmarshalText reads a policy's word.
func (r *Role) UnmarshalText(text []byte) error {
	if *r = Role(slices.Index(roleNames, string(text))); *r < Viewer {
		return fmt.Errorf("%q is no role: use viewer, operator or admin", text)
	}
	return nil
}

// everyCluster is the pattern that stands for all, the ones that do not exist yet too.
const everyCluster = "*"

type grant struct {
	Role Role
	// Clusters are ids, in which * stands for any text.
	Clusters []string
}

// Caller is somebody who is known, and their grants.
type Caller struct {
	Name   string
	grants []grant
}

// Anybody is the caller of a server that has no policy.
var Anybody = Caller{kdu.Anonymous, []grant{{Admin, []string{everyCluster}}}}

// Is reports whether the caller has a role on a cluster or, with no id, on all.
func (c Caller) Is(role Role, cluster kdu.ClusterID) bool {
	return slices.ContainsFunc(c.grants, func(g grant) bool {
		return g.Role >= role && slices.ContainsFunc(g.Clusters, func(pattern string) bool {
			matched, _ := path.Match(pattern, string(cluster))
			return pattern == everyCluster || matched && cluster != ""
		})
	})
}

// IsAnywhere reports whether the caller has a role on any cluster.
func (c Caller) IsAnywhere(role Role) bool {
	return slices.ContainsFunc(c.grants, func(g grant) bool { return g.Role >= role })
}

type callerKey struct{}

// With returns the context of one of the caller's calls.
func With(ctx context.Context, c Caller) context.Context {
	return context.WithValue(kdu.WithCaller(ctx, c.Name), callerKey{}, c)
}

// CallerOf returns a call's caller. Outside of one, that has no grant.
func CallerOf(ctx context.Context) Caller {
	c, _ := ctx.Value(callerKey{}).(Caller)
	return c
}
