package kube

import (
	"context"
	"crypto/tls"
	"io"
	"net/http"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func TestWhichFailuresAreRetried(t *testing.T) {
	for name, c := range map[string]struct {
		method string
		err    error
		// The request is retried outside an operation, before an operation's first write, and after that write.
		outside, beforeWrite, afterWrite bool
	}{
		"throttled":             {http.MethodGet, statusError(429, ""), true, true, true},
		"server error":          {http.MethodPatch, statusError(503, ""), true, true, true},
		"not implemented":       {http.MethodGet, statusError(501, ""), false, false, false},
		"forbidden":             {http.MethodGet, statusError(403, ""), false, false, false},
		"quota race on create":  {http.MethodPost, statusError(409, ""), true, true, true},
		"conflict on patch":     {http.MethodPatch, statusError(409, ""), false, false, false},
		"connection lost":       {http.MethodGet, io.ErrUnexpectedEOF, true, true, true},
		"connection refused":    {http.MethodGet, syscall.ECONNREFUSED, false, true, true},
		"untrusted certificate": {http.MethodGet, &tls.CertificateVerificationError{}, false, false, true},
		"exec plugin failed":    {http.MethodGet, kdu.Errorf(kdu.CredentialsUnavailable, "failed"), false, false, true},
		"address denied":        {http.MethodGet, kdu.Errorf(kdu.AddressDenied, "denied"), false, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			retried := func(policy *RetryPolicy) bool {
				state := &retryState{deadline: time.Now().Add(time.Hour)}
				return state.shouldRetry(c.method, c.err, policy, 0)
			}
			require.Equal(t, c.outside, retried(nil), "outside an operation")
			require.Equal(t, c.beforeWrite, retried(&RetryPolicy{}), "before the first write")
			require.Equal(t, c.afterWrite, retried(policyAfterWrite()), "after the first write")
		})
	}
}

func TestOnlyOperationsRetryPastTheReadTimeout(t *testing.T) {
	for name, c := range map[string]struct {
		err    error
		policy *RetryPolicy
		want   bool
	}{
		"server error outside an operation":   {statusError(503, ""), nil, false},
		"server error before the first write": {statusError(503, ""), &RetryPolicy{}, true},
		"no answer before the first write":    {syscall.ECONNREFUSED, &RetryPolicy{}, false},
		"no answer after the first write":     {syscall.ECONNREFUSED, policyAfterWrite(), true},
	} {
		state := &retryState{deadline: time.Now().Add(time.Minute)}
		require.Equal(t, c.want, state.shouldRetry(http.MethodGet, c.err, c.policy, 2*time.Minute), name)
	}
}

func policyAfterWrite() *RetryPolicy {
	policy := &RetryPolicy{}
	policy.Wrote.Store(true)
	return policy
}

func TestRefusedConnectionIsRetriedOnlyEverySecondOrTwo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newPipeServer(t, func(http.ResponseWriter, *http.Request) {})
		server.refuse.Store(true)
		var attempts int
		server.client.Contacted = func(bool) { attempts++ }
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		policy := policyAfterWrite()
		policy.OnRetry = func(error) func() { return func() {} }
		_, err := server.client.WithRetry(policy).Get(ctx, Ref{Resource: Namespaces, Name: "core"})
		require.True(t, kdu.Is(err, kdu.ClusterUnreachable), err)
		require.Contains(t, []int{2, 3}, attempts)
	})
}
