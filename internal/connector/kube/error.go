package kube

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// fault is both a kdu.Error and the client's own error, which apierrors can still examine.
type fault struct {
	told  *kdu.Error
	cause error
}

func (f fault) Error() string   { return f.told.Message }
func (f fault) Unwrap() []error { return []error{f.told, f.cause} }

var (
	// The API server has no cause type for a field that cannot change, only these wordings.
	immutable = regexp.MustCompile(`is immutable|may not change|updates to .* are forbidden|cannot change roleRef`)
	// A patch that it cannot decode is quoted back with the whole live object, Secret or not.
	quotedPatch = regexp.MustCompile(`(?s)^.*is invalid: patch: Invalid value: "(?:[^"\\]|\\.)*": `)
)

func (c *Client) classify(s *session, err error) error {
	if told, ok := errors.AsType[*kdu.Error](err); ok {
		return told
	}
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		cause := err
		if request, ok := errors.AsType[*url.Error](err); ok {
			cause = request.Err
		}
		return fault{kdu.Errorf(kdu.ClusterUnreachable, "cluster %q at %s is unreachable: %v", c.id, s.config.REST.Host, cause), err}
	}
	status := refusal.Status()
	reason, message := kdu.ObjectRefused, quotedPatch.ReplaceAllString(status.Message, "")
	switch code := status.Code; {
	case code < http.StatusBadRequest:
		return errNotKubernetes
	case code == http.StatusUnauthorized:
		reason = kdu.CredentialsRejected
		message = fmt.Sprintf("cluster %q rejects the kubeconfig's credentials (%s): send current ones with InitCluster", c.id, message)
	case apierrors.HasStatusCause(err, "NamespaceTerminating"), strings.Contains(message, "exceeded quota"):
	case code == http.StatusForbidden:
		reason = kdu.ClusterForbidden
	case code == http.StatusNotFound && isAbout(status, Namespaces):
		reason = kdu.NamespaceNotFound
	case code == http.StatusUnprocessableEntity && immutable.MatchString(message):
		reason = kdu.ImmutableField
	case code == http.StatusBadRequest, code == http.StatusUnprocessableEntity, code == http.StatusRequestEntityTooLarge:
		reason = kdu.InvalidObject
	case code == http.StatusTooManyRequests, code >= http.StatusInternalServerError:
		reason = kdu.ClusterError
		message = fmt.Sprintf("cluster %q answers %d: %s", c.id, code, message)
	}
	return fault{&kdu.Error{Reason: reason, Message: message}, err}
}

func isAbout(status metav1.Status, resource Resource) bool {
	return status.Details != nil && status.Details.Kind == resource.Plural
}

// IsRefusal reports whether the API server turned a request down, so that it had no effect and
// there is no use in repeating it.
func IsRefusal(err error) bool {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && refusal.Status().Code/100 == 4 && refusal.Status().Code != http.StatusTooManyRequests
}

var errNotKubernetes = kdu.Errorf(kdu.ClusterUnreachable, "what answers at the cluster's address is no Kubernetes API server: check its scheme, host and port")
