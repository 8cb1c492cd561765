package harness

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Eventually waits for a condition. It runs the condition on the test's own goroutine, so the condition may use require.
func (f *Fixture) Eventually(what string, holds func() bool) {
	f.Helper()
	for deadline := time.Now().Add(WaitTimeout); !holds(); time.Sleep(25 * time.Millisecond) {
		require.True(f, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}

// CallError is what a failed call told its caller.
type CallError struct {
	Message, Field, OperationID string
}

// ErrOf drops a call's response, and returns its error.
func ErrOf[T any](_ T, err error) error { return err }

// RequireError checks a failed call's code and reason, and that its message contains all the parts.
func (f *Fixture) RequireError(err error, code codes.Code, reason kdu.Reason, parts ...string) CallError {
	f.Helper()
	require.Error(f, err)
	st := status.Convert(err)
	require.Equal(f, code, st.Code(), st.Message())
	out := CallError{Message: st.Message()}
	var info *errdetails.ErrorInfo
	for _, detail := range st.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			info, out.OperationID = detail, detail.GetMetadata()["operation_id"]
		case *errdetails.BadRequest:
			out.Field = detail.GetFieldViolations()[0].GetField()
		}
	}
	require.Equal(f, "kdumgr", info.GetDomain())
	require.Equal(f, string(reason), info.GetReason(), st.Message())
	for _, part := range parts {
		require.Contains(f, st.Message(), part)
	}
	f.Log(st.Message())
	return out
}

// RequireProtosEqual compares protobuf messages, or slices of them.
func RequireProtosEqual[T any](t *testing.T, want, got T) {
	t.Helper()
	require.Empty(t, cmp.Diff(want, got, protocmp.Transform()))
}

// InBackground starts a call, and returns a function that waits for the call's error.
func InBackground(call func() error) func() error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return func() error { return <-done }
}

// Concurrently makes n calls at the same time, and returns their responses and errors.
func Concurrently[R any](n int, call func(i int) (R, error)) ([]R, []error) {
	responses, errs := make([]R, n), make([]error, n)
	var callers sync.WaitGroup
	for i := range n {
		callers.Go(func() { responses[i], errs[i] = call(i) })
	}
	callers.Wait()
	return responses, errs
}

// AllPages reads every page of a list. It joins a page's items with spaces, and the pages with "|".
func AllPages(f *Fixture, page func(token string) (items []string, next string, err error)) string {
	f.Helper()
	var all []string
	for token := ""; ; {
		items, next, err := page(token)
		require.NoError(f, err)
		all = append(all, strings.Join(items, " "))
		if token = next; token == "" {
			return strings.Join(all, "|")
		}
	}
}
