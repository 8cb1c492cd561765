// Package pullsecret manages the Secrets with which a release's pods pull their images. These Secrets are in no manifest, so
// Helm neither shows nor prunes them, and several releases in a namespace can share one.
package pullsecret

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/cenkalti/backoff/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Login is the credentials for one registry, and the name of the Secret that stores them.
type Login = kdumgrv1.RegistryCredential

// userLabelPrefix, followed by a release's name, is a label that says that the release uses the Secret. The last release to
// stop using the Secret deletes it.
const userLabelPrefix = "pull-secret.kdumgr/"

// Secrets manages one release's pull Secrets.
type Secrets struct {
	Client             *kube.Client
	Namespace, Release string
}

func (s Secrets) ref(name string) kube.Ref {
	return kube.Ref{Resource: kube.Secrets, Namespace: s.Namespace, Name: name}
}

func (s Secrets) userLabel() string { return userLabelPrefix + s.Release }

func groupBySecretName(logins []*Login) map[string][]*Login {
	groups := map[string][]*Login{}
	for _, login := range logins {
		groups[login.GetSecretName()] = append(groups[login.GetSecretName()], login)
	}
	return groups
}

// usersOf returns the releases that use a Secret. There are none if kdumgr did not create the Secret.
func usersOf(secret *kube.Object) (releases []string) {
	for label := range secret.GetLabels() {
		if release, ok := strings.CutPrefix(label, userLabelPrefix); ok {
			releases = append(releases, release)
		}
	}
	return releases
}

func (s Secrets) isOnlyUser(secret *kube.Object) bool {
	return slices.Equal(usersOf(secret), []string{s.Release})
}

// withLogins returns the Secret as it should be for the release to use the logins. live is nil if the Secret does not exist.
// A Secret that kdumgr did not create is never changed: it is accepted if it has the logins, and refused otherwise.
func (s Secrets) withLogins(name string, live *kube.Object, logins []*Login) (*kube.Object, error) {
	if live != nil && len(usersOf(live)) == 0 {
		if configOf(live).has(logins) {
			return live, nil
		}
		return nil, kdu.FieldErrorf(kdu.ObjectNotOwned, "registry_credentials",
			"%s already exists with other credentials, and kdumgr did not create it: delete it, or choose another secret_name", s.ref(name))
	}
	secret := live.DeepCopy()
	if live == nil {
		secret = &kube.Object{Object: map[string]any{"apiVersion": "v1", "kind": "Secret", "type": secretType}}
		secret.SetName(name)
	}
	// The existing logins are kept only if other releases may need them.
	var config dockerConfig
	if live != nil && !s.isOnlyUser(live) {
		config = configOf(live)
	}
	if err := config.with(logins).writeTo(secret); err != nil {
		return nil, err
	}
	secret.SetLabels(labels.Merge(secret.GetLabels(), labels.Set{s.userLabel(): ""}))
	return secret, nil
}

// withoutRelease returns the Secret as it should be once the release stops using it, or nil if no other release uses it.
func (s Secrets) withoutRelease(live *kube.Object) (*kube.Object, error) {
	if live == nil || s.isOnlyUser(live) {
		return nil, nil
	}
	secret, remaining := live.DeepCopy(), live.GetLabels()
	delete(remaining, s.userLabel())
	secret.SetLabels(remaining)
	return secret, nil
}

// Preview calls report with each Secret as it is and as Write would leave it. It refuses the logins that Write would refuse.
func (s Secrets) Preview(ctx context.Context, logins []*Login, report func(ref kube.Ref, live, desired *kube.Object)) error {
	groups := groupBySecretName(logins)
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		live, err := s.Client.Get(ctx, s.ref(name))
		if err != nil {
			return err
		}
		desired, err := s.withLogins(name, live, groups[name])
		if err != nil {
			return err
		}
		report(s.ref(name), live, desired)
	}
	return nil
}

// Write creates or updates the Secrets that the logins name.
func (s Secrets) Write(ctx context.Context, logins []*Login) error {
	for name, group := range groupBySecretName(logins) {
		err := s.modify(ctx, name, func(live *kube.Object) (*kube.Object, error) { return s.withLogins(name, live, group) })
		if err != nil {
			return err
		}
	}
	return nil
}

// Drop ends the release's use of its Secrets, apart from the Secrets that the logins in except name. It tries every Secret, and
// returns the first error.
func (s Secrets) Drop(ctx context.Context, except []*Login) error {
	names, firstErr := s.usedExcept(ctx, except)
	for _, name := range names {
		firstErr = cmp.Or(firstErr, s.modify(ctx, name, s.withoutRelease))
	}
	return firstErr
}

// PreviewDrop is Preview for Drop.
func (s Secrets) PreviewDrop(ctx context.Context, except []*Login, report func(ref kube.Ref, live, desired *kube.Object)) error {
	names, err := s.usedExcept(ctx, except)
	if err != nil {
		return err
	}
	for _, name := range names {
		live, err := s.Client.Get(ctx, s.ref(name))
		if err != nil {
			return err
		}
		desired, err := s.withoutRelease(live)
		if err != nil {
			return err
		}
		report(s.ref(name), live, desired)
	}
	return nil
}

// usedExcept returns the names of the Secrets that the release uses, and that none of the logins names.
func (s Secrets) usedExcept(ctx context.Context, logins []*Login) (names []string, _ error) {
	used, err := s.Client.ListMetadata(ctx, kube.Query{Resource: kube.Secrets, Namespace: s.Namespace, Labels: s.userLabel()})
	if err != nil {
		return nil, err
	}
	kept := groupBySecretName(logins)
	for _, secret := range used.Objects {
		if kept[secret.GetName()] == nil {
			names = append(names, secret.GetName())
		}
	}
	return names, nil
}

// modify reads a Secret and writes what edit returns for it. For both, nil stands for an absent Secret. Another release may be
// writing the same Secret, so modify starts again after a conflict.
func (s Secrets) modify(ctx context.Context, name string, edit func(live *kube.Object) (*kube.Object, error)) error {
	var conflict bool
	attempt := func(ctx context.Context) error {
		conflict = false
		live, err := s.Client.Get(ctx, s.ref(name))
		if err != nil {
			return err
		}
		desired, err := edit(live)
		if err != nil {
			return err
		}
		if err := s.writeChange(ctx, name, live, desired); err != nil {
			conflict = apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || live != nil && apierrors.IsNotFound(err)
			return fmt.Errorf("write the pull secret %s: %w", name, err)
		}
		return nil
	}
	err := retry.While(ctx, func(error) bool { return conflict }, attempt, backoff.WithMaxTries(kube.MaxConflictRetries))
	if conflict && ctx.Err() != nil {
		// The operation has timed out or was cancelled. The conflict is not its cause.
		return fmt.Errorf("write the pull secret %s: %w", name, ctx.Err())
	}
	return err
}

// writeChange creates, deletes or updates the Secret, unless it is already as desired.
func (s Secrets) writeChange(ctx context.Context, name string, live, desired *kube.Object) error {
	switch {
	case reflect.DeepEqual(live, desired):
		return nil
	case live == nil:
		_, err := s.Client.Create(ctx, s.ref(name), desired, kube.WriteOptions{})
		return err
	case desired == nil:
		return s.Client.DeleteUnchanged(ctx, s.ref(name), live)
	default:
		_, err := s.Client.Update(ctx, s.ref(name), desired, kube.WriteOptions{})
		return err
	}
}
