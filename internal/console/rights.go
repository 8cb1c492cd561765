package console

import (
	"path"
	"slices"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// The roles that pages ask about. Each includes those before it.
const (
	viewer   = kdumgrv1.Role_ROLE_VIEWER
	operator = kdumgrv1.Role_ROLE_OPERATOR
	admin    = kdumgrv1.Role_ROLE_ADMIN
)

// rights are a caller's grants. They decide only what a page offers. The API decides what is allowed.
type rights []*kdumgrv1.Grant

// May reports whether the caller has a role, or a higher one, on each of the clusters. A cluster is an id, or a fleet's pattern
// of ids. Without clusters, it reports whether the caller has the role anywhere.
func (r rights) May(role kdumgrv1.Role, clusters ...string) bool {
	var patterns []string
	for _, grant := range r {
		if held := grant.GetRole(); held >= role && held <= admin {
			patterns = append(patterns, grant.GetClusters()...)
		}
	}
	for _, cluster := range clusters {
		if !slices.ContainsFunc(patterns, func(pattern string) bool { return covers(pattern, cluster) }) {
			return false
		}
	}
	return len(patterns) > 0
}

func covers(pattern, cluster string) bool {
	// The server has refused malformed patterns in its policy.
	matched, _ := path.Match(pattern, cluster)
	return matched
}
