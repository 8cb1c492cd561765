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

// requestError is a kdu.Error together with client-go's error, so that both kdu.Is and apierrors work on it.
type requestError struct {
	classified *kdu.Error
	cause      error
}

func (e requestError) Error() string   { return e.classified.Message }
func (e requestError) Unwrap() []error { return []error{e.classified, e.cause} }

var errNotKubernetes = kdu.Errorf(kdu.ClusterUnreachable,
	"the cluster's address answers, but is not a Kubernetes API server: check its scheme, host and port")

var (
	// immutableField matches the API server's messages about a field that cannot change. There is no cause type for those.
	immutableField = regexp.MustCompile(`(?i)(is|are) immutable|: immutable|updates to .* are forbidden|cannot change roleRef|` +
		`may not (change|be changed|be updated|add or remove containers|remove or update|add AppArmor)|` +
		`can ?not be (changed|modified|unset)|must not update from|only deletion is allowed|to (nil|empty string) is forbidden|` +
		`can only be modified in tandem|less than or equal to previous value`)
	// quotedPatch matches the part of a message in which the API server quotes a patch that it cannot decode.
	// The quotation includes the whole live object, even a Secret.
	quotedPatch = regexp.MustCompile(`(?s)^.*is invalid: patch: Invalid value: "(?:[^"\\]|\\.)*": `)
)

// classify gives a request's error a kdu.Reason and a message for the caller.
func (c *Client) classify(s *session, err error) error {
	if classified, ok := errors.AsType[*kdu.Error](err); ok {
		return classified
	}
	statusErr, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered {
		cause := err
		if urlErr, ok := errors.AsType[*url.Error](err); ok {
			cause = urlErr.Err
		}
		return requestError{kdu.Errorf(kdu.ClusterUnreachable, "%s at %s is unreachable: %v", c.name(), s.config.REST.Host, cause), err}
	}
	status := statusErr.Status()
	reason, message := kdu.ObjectRefused, quotedPatch.ReplaceAllString(status.Message, "")
	switch code := status.Code; {
	case code < http.StatusBadRequest:
		return errNotKubernetes
	case code == http.StatusUnauthorized:
		reason = kdu.CredentialsRejected
		message = fmt.Sprintf("%s rejects the kubeconfig's credentials (%s)", c.name(), message)
		if !c.HasCallersCredentials {
			message += ": to replace them, call InitCluster"
		}
	case apierrors.HasStatusCause(err, "NamespaceTerminating"), strings.Contains(message, "exceeded quota"):
		// These have status 403 too, but more rights would not help.
		reason = kdu.ObjectRefused
	case code == http.StatusForbidden:
		reason = kdu.ClusterForbidden
	case code == http.StatusNotFound && isAbout(status, Namespaces):
		reason = kdu.NamespaceNotFound
	case code == http.StatusUnprocessableEntity && SaysImmutable(message):
		reason = kdu.ImmutableField
	case code == http.StatusBadRequest, code == http.StatusUnprocessableEntity, code == http.StatusRequestEntityTooLarge, IsSchemaMismatch(err):
		reason = kdu.InvalidObject
	case code == http.StatusTooManyRequests, code >= http.StatusInternalServerError:
		reason = kdu.ClusterError
		message = fmt.Sprintf("%s answered with HTTP status %d: %s", c.name(), code, message)
	}
	return requestError{&kdu.Error{Reason: reason, Message: message}, err}
}

// name returns the cluster's name for a message. A cluster that a caller is connecting has no id yet.
func (c *Client) name() string {
	if c.id == "" {
		return "the cluster"
	}
	return fmt.Sprintf("cluster %q", c.id)
}

func isAbout(status metav1.Status, resource Resource) bool {
	return status.Details != nil && status.Details.Kind == resource.Plural
}

// IsRefusal reports whether the API server answered with a 4xx status other than 429, or with a schema mismatch.
// Such a request had no effect, and sending it again unchanged will not help.
func IsRefusal(err error) bool {
	statusErr, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && statusErr.Status().Code/100 == 4 && statusErr.Status().Code != http.StatusTooManyRequests || IsSchemaMismatch(err)
}

// IsSchemaMismatch reports whether a server-side apply failed because the sent or the live object does not fit its kind's schema.
// The API server answers that with the status 500, although another attempt would not help.
func IsSchemaMismatch(err error) bool {
	statusErr, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && strings.HasPrefix(statusErr.Status().Message, "failed to create typed ")
}

// SaysImmutable reports whether a message of the API server is about a field that cannot change.
func SaysImmutable(message string) bool { return immutableField.MatchString(message) }

// IsWebhookFailure reports whether a request failed because the API server could not call an admission webhook.
func IsWebhookFailure(err error) bool {
	return apierrors.IsInternalError(err) && strings.Contains(err.Error(), "failed calling webhook")
}

// IsWebhookDenial reports whether an admission webhook has answered, and has denied a request.
func IsWebhookDenial(err error) bool {
	return IsRefusal(err) && strings.Contains(err.Error(), "admission webhook")
}
