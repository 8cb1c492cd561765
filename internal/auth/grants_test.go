package auth

import (
	"testing"

	"github.com/stretchr/testify/require"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestEachRoleHasANameInTheAPI(t *testing.T) {
	for role := Viewer; int(role) < len(roleNames); role++ {
		grants := callerWith(t, grantOf(role, "edge-*")).Grants()
		require.Len(t, grants, 1)
		require.NotEqual(t, kdumgrv1.Role_ROLE_UNSPECIFIED, grants[0].GetRole(), role)
		require.Equal(t, []string{"edge-*"}, grants[0].GetClusters())
	}
}

func TestCallerWithoutARoleMayAskWhoItIs(t *testing.T) {
	for _, method := range []string{kdumgrv1.ServerService_GetCaller_FullMethodName, kdumgrv1.ServerService_GetVersion_FullMethodName} {
		require.NoError(t, NewAuthorizer(nil).Authorize(t.Context(), callerWith(t, ""), method, nil))
	}
}
