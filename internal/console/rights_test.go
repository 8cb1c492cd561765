package console

import (
	"testing"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestRightsFollowRolesAndPatterns(t *testing.T) {
	r := rights{
		{Role: operator, Clusters: []string{"edge-*", "lab"}},
		{Role: kdumgrv1.Role_ROLE_PLANNER, Clusters: []string{"core"}},
		{Role: kdumgrv1.Role_ROLE_OWN_CREDENTIALS, Clusters: []string{"*"}},
	}
	require.True(t, r.May(operator))
	require.True(t, r.May(operator, "edge-1", "edge-north-*", "lab"))
	require.True(t, r.May(viewer, "core", "lab"))
	require.False(t, r.May(operator, "edge-1", "core"))
	require.False(t, r.May(operator, "e*"))
	require.False(t, r.May(viewer, "other"))
	require.False(t, r.May(admin))
	require.False(t, rights{}.May(viewer))
}
