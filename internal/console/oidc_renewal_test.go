package console

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSessionFromBeforeARenewalGetsThatRenewalForAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, calls := newRenewals(), 0
		renew := func(old session) string {
			renewed, err := all.once(old, func() (session, error) {
				calls++
				return session{Token: fmt.Sprint("renewal ", calls)}, nil
			})
			require.NoError(t, err)
			return renewed.Token
		}
		old := session{Token: "id", RefreshToken: "refresh"}
		_, err := all.once(old, func() (session, error) { return session{}, errIssuerRefused })
		require.ErrorIs(t, err, errIssuerRefused)
		require.Equal(t, "renewal 1", renew(old))
		require.Equal(t, "renewal 1", renew(old))
		require.Equal(t, "renewal 2", renew(session{Token: "id", RefreshToken: "another"}))
		time.Sleep(renewalLifetime)
		require.Equal(t, "renewal 3", renew(old))
	})
}
