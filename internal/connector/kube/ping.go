package kube

import (
	"context"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// Ping checks that the cluster answers, and that it accepts the credentials. It reads a small object from etcd, because the API
// server tells its version to anybody, and even while etcd is down. Reaching ctx's deadline is ClusterUnreachable.
func (c *Client) Ping(ctx context.Context) error {
	_, err := c.do(ctx, http.MethodGet, Ref{Resource: Namespaces, Name: metav1.NamespaceSystem}, func(*rest.Request) {})
	switch {
	case apierrors.IsForbidden(err), apierrors.IsTooManyRequests(err):
		return nil
	case apierrors.IsNotFound(err):
		return errNotKubernetes
	case errors.Is(err, context.DeadlineExceeded):
		if c.Contacted != nil {
			c.Contacted(false)
		}
		return c.classify(c.session.Load(), errNoResponse)
	}
	return err
}
