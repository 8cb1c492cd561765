package connector

import (
	"context"
	"slices"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/pullsecret"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// CheckRegistryCredentials refuses logins that can make no pull Secret.
func CheckRegistryCredentials(logins []*kdumgrv1.RegistryCredential) error {
	return pullsecret.Check(logins)
}

func (r *Release) pullSecrets() pullsecret.Secrets {
	return pullsecret.Secrets{Client: r.client, Namespace: r.target.Namespace, Release: r.target.Name}
}

func (p *Plan) logins() []*kdumgrv1.RegistryCredential {
	return p.pass.GetRecipe().GetRegistryCredentials()
}

// checkPullSecrets refuses a login whose Secret the chart has too, or that is something else's.
func (p *Plan) checkPullSecrets(ctx context.Context) error {
	for _, item := range p.items {
		taken := slices.ContainsFunc(p.logins(), func(login *kdumgrv1.RegistryCredential) bool { return login.GetSecretName() == item.Name })
		if taken && item.Is(kube.Secrets) && item.Namespace == p.release.target.Namespace {
			return kdu.FieldErrorf(kdu.InvalidArgument, "registry_credentials", "the chart has %s itself (%s): choose another secret_name", item, item.Source)
		}
	}
	return p.release.pullSecrets().Preview(ctx, p.logins(), func(kube.Ref, *kube.Object, *kube.Object) {})
}

// WritePullSecrets creates or updates the revision's pull Secrets.
func (p *Plan) WritePullSecrets(ctx context.Context) error {
	return p.release.pullSecrets().Write(ctx, p.logins())
}

// DropPullSecrets gives up the release's pull Secrets, but for those of the logins.
func (r *Release) DropPullSecrets(ctx context.Context, except []*kdumgrv1.RegistryCredential) error {
	return r.pullSecrets().Drop(ctx, except)
}
