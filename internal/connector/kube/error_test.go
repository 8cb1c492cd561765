package kube

import (
	"errors"
	"fmt"
	"net/url"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func TestErrorsGetTheDocumentedReason(t *testing.T) {
	terminating := statusError(403, "unable to create new content in namespace core because it is being terminated")
	terminating.ErrStatus.Details = &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: "NamespaceTerminating"}}}
	client := clientFor(t, "http://127.0.0.1:6443")

	for name, c := range map[string]struct {
		err      error
		reason   kdu.Reason
		contains string
	}{
		"no connection": {
			&url.Error{Op: "Get", URL: "/version", Err: syscall.ECONNREFUSED},
			kdu.ClusterUnreachable, `cluster "edge" at http://127.0.0.1:6443 is unreachable: connection refused`,
		},
		"address denied by policy": {&url.Error{Err: kdu.Errorf(kdu.AddressDenied, "denied")}, kdu.AddressDenied, "denied"},
		"redirect":                 {statusError(302, "Found"), kdu.ClusterUnreachable, "Kubernetes API server"},
		"unknown credentials":      {statusError(401, "Unauthorized"), kdu.CredentialsRejected, `cluster "edge" rejects`},
		"RBAC":                     {statusError(403, `User "a" cannot list`), kdu.ClusterForbidden, `User "a" cannot list`},
		"quota":                    {statusError(403, "exceeded quota: pods"), kdu.ObjectRefused, "exceeded quota"},
		"terminating namespace":    {terminating, kdu.ObjectRefused, "being terminated"},
		"absent namespace":         {apierrors.NewNotFound(schema.GroupResource{Resource: "namespaces"}, "core"), kdu.NamespaceNotFound, "core"},
		"absent object":            {apierrors.NewNotFound(schema.GroupResource{Resource: "pods"}, "amf"), kdu.ObjectRefused, "amf"},
		"conflict":                 {statusError(409, "the object has been modified"), kdu.ObjectRefused, "modified"},
		"immutable selector":       {statusError(422, "spec.selector: field is immutable"), kdu.ImmutableField, "spec.selector"},
		"immutable cluster IP":     {statusError(422, "spec.clusterIPs[0]: may not change once set"), kdu.ImmutableField, "clusterIPs"},
		"immutable StatefulSet": {
			statusError(422, "updates to statefulset spec for fields other than 'replicas' are forbidden"), kdu.ImmutableField, "statefulset",
		},
		"immutable roleRef": {statusError(422, "cannot change roleRef"), kdu.ImmutableField, "roleRef"},
		"invalid field":     {statusError(422, "spec.replicas: must be positive"), kdu.InvalidObject, "spec.replicas"},
		"malformed object":  {statusError(400, "cannot unmarshal"), kdu.InvalidObject, "cannot unmarshal"},
		"oversized object":  {statusError(413, "too large"), kdu.InvalidObject, "too large"},
		"throttled":         {statusError(429, "slow down"), kdu.ClusterError, "429: slow down"},
		"server error":      {statusError(500, "etcd is down"), kdu.ClusterError, "500: etcd is down"},
	} {
		t.Run(name, func(t *testing.T) {
			err := client.classify(client.session.Load(), c.err)
			require.Equal(t, c.reason, kdu.AsError(err).Reason)
			require.ErrorContains(t, err, c.contains)
		})
	}
}

func TestClassifiedErrorIsStillAnAPIError(t *testing.T) {
	client := clientFor(t, "http://127.0.0.1:6443")
	conflict := apierrors.NewConflict(schema.GroupResource{Resource: "pods"}, "amf", errors.New("modified"))
	require.True(t, apierrors.IsConflict(client.classify(client.session.Load(), conflict)))
}

func TestRejectedPatchDoesNotQuoteTheLiveObject(t *testing.T) {
	client := clientFor(t, "http://127.0.0.1:6443")
	rejected := statusError(422, `"" is invalid: patch: Invalid value: "{\"data\":{\"key\":\"hunter2\"}}": unrecognized type: string`)
	require.EqualError(t, client.classify(client.session.Load(), rejected), "unrecognized type: string")
}

func TestOnlyClientErrorsAreRefusals(t *testing.T) {
	for code, want := range map[int32]bool{400: true, 403: true, 409: true, 422: true, 429: false, 500: false, 504: false} {
		require.Equal(t, want, IsRefusal(fmt.Errorf("wrapped: %w", statusError(code, ""))), "status %d", code)
	}
	require.False(t, IsRefusal(syscall.ECONNRESET))
}
