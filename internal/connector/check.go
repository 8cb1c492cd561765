package connector

import (
	"github.com/kdumgr/kdumgr/internal/connector/chart/postrender"
	"github.com/kdumgr/kdumgr/internal/connector/kube/kubeconfig"
	"github.com/kdumgr/kdumgr/internal/connector/namespace"
	"github.com/kdumgr/kdumgr/internal/connector/pullsecret"
	"github.com/kdumgr/kdumgr/internal/connector/storage"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// These functions check a request's fields without a cluster or a chart.

// CheckKubeconfigSize refuses a kubeconfig that is too large to store.
func CheckKubeconfigSize(text string) error { return kubeconfig.CheckSize(text) }

// CheckNamespaceLabels refuses namespace labels that Kubernetes would refuse.
func CheckNamespaceLabels(labels map[string]string) error { return namespace.CheckLabels(labels) }

// CheckPostRender refuses post-rendering that is invalid whatever the chart renders.
func CheckPostRender(postRender *kdumgrv1.PostRender) error { return postrender.Check(postRender) }

// CheckRegistryCredentials refuses credentials from which no pull Secret can be made.
func CheckRegistryCredentials(credentials []*kdumgrv1.RegistryCredential) error {
	return pullsecret.Check(credentials)
}

// CheckReleaseLabels refuses labels that a release Secret cannot have.
func CheckReleaseLabels(labels map[string]string) error { return storage.CheckLabels(labels) }

// CheckNoExec refuses a kubeconfig that would run a program.
func CheckNoExec(text string) error { return kubeconfig.CheckNoExec(text) }

// EndpointOf returns where a kubeconfig leads.
func EndpointOf(access Access) (Endpoint, error) { return kubeconfig.EndpointOf(access) }
