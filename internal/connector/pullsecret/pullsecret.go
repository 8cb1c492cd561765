// Package pullsecret keeps the Secrets with which a release's pods pull their images. They are in no
// manifest, so Helm neither shows nor prunes them, and releases in one namespace can share one.
package pullsecret

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Login is a user of one registry.
type Login = kdumgrv1.RegistryCredential

const (
	// userLabel, with a release's name after it, says that the release uses the Secret. The last to
	// give it up deletes it.
	userLabel = "pull-secret.kdumgr/"
	maxBytes  = 64 << 10
)

// Check refuses logins that can make no Secret.
func Check(logins []*Login) error {
	size := 0
	for i, login := range logins {
		field := fmt.Sprintf("registry_credentials[%d]", i)
		switch size += proto.Size(login); {
		case size > maxBytes:
			return kdu.FieldErrorf(kdu.LimitExceeded, "registry_credentials", "they are larger than the limit of %d bytes", maxBytes)
		case len(validation.IsDNS1123Subdomain(login.GetSecretName())) > 0:
			return kdu.FieldErrorf(kdu.InvalidArgument, field+".secret_name", "%.80q is no Secret's name: use lower-case letters, digits, '-' and '.'", login.GetSecretName())
		case login.GetServer() == "":
			return kdu.FieldErrorf(kdu.InvalidArgument, field+".server", "is required")
		case login.GetUsername() == "" || strings.Contains(login.GetUsername(), ":"):
			return kdu.FieldErrorf(kdu.InvalidArgument, field+".username", "is required, and can have no colon")
		case login.GetPassword() == "" || login.GetPassword() == kdu.Mask:
			return kdu.FieldErrorf(kdu.InvalidArgument, field+".password", "is required")
		case slices.ContainsFunc(logins[:i], func(other *Login) bool {
			return other.GetSecretName() == login.GetSecretName() && other.GetServer() == login.GetServer()
		}):
			return kdu.FieldErrorf(kdu.InvalidArgument, field, "the Secret %s has a login to %.200q already", login.GetSecretName(), login.GetServer())
		}
	}
	return nil
}

// Secrets is one release's view of the pull Secrets in its namespace.
type Secrets struct {
	Client             *kube.Client
	Namespace, Release string
}

func (s Secrets) ref(name string) kube.Ref {
	return kube.Ref{Resource: kube.Secrets, Namespace: s.Namespace, Name: name}
}

func byName(logins []*Login) map[string][]*Login {
	groups := map[string][]*Login{}
	for _, login := range logins {
		groups[login.GetSecretName()] = append(groups[login.GetSecretName()], login)
	}
	return groups
}

func usersOf(secret *kube.Object) (releases []string) {
	for label := range secret.GetLabels() {
		if release, ok := strings.CutPrefix(label, userLabel); ok {
			releases = append(releases, release)
		}
	}
	return releases
}

// wanted returns a Secret as it should be. One that kdumgr did not make is used if it has the logins,
// and never changed.
func (s Secrets) wanted(name string, live *kube.Object, logins []*Login) (*kube.Object, error) {
	secret := &kube.Object{Object: map[string]any{"apiVersion": "v1", "kind": "Secret", "type": secretType}}
	secret.SetName(name)
	config := dockerConfig{}
	if live != nil {
		secret, config = live.DeepCopy(), configOf(live)
		switch users := usersOf(live); {
		case len(users) == 0 && config.has(logins):
			return live, nil
		case len(users) == 0:
			return nil, kdu.FieldErrorf(kdu.ObjectNotOwned, "registry_credentials",
				"%s already exists with other content, and kdumgr did not make it: delete it, or choose another secret_name", s.ref(name))
		case slices.Equal(users, []string{s.Release}):
			config = dockerConfig{}
		}
	}
	secret.SetLabels(labels.Merge(secret.GetLabels(), labels.Set{userLabel + s.Release: ""}))
	return secret, config.with(logins).writeTo(secret)
}

// Preview tells of each Secret as it is and as Write would leave it, and refuses the logins that Write would.
func (s Secrets) Preview(ctx context.Context, logins []*Login, note func(ref kube.Ref, live, wanted *kube.Object)) error {
	groups := byName(logins)
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		live, err := s.Client.Get(ctx, s.ref(name))
		if err != nil {
			return err
		}
		wanted, err := s.wanted(name, live, groups[name])
		if err != nil {
			return err
		}
		note(s.ref(name), live, wanted)
	}
	return nil
}

// Write makes the logins' Secrets have them.
func (s Secrets) Write(ctx context.Context, logins []*Login) error {
	for name, own := range byName(logins) {
		err := s.change(ctx, name, func(live *kube.Object) (*kube.Object, error) { return s.wanted(name, live, own) })
		if err != nil {
			return err
		}
	}
	return nil
}

// Drop gives up the release's Secrets, but for those of the logins.
func (s Secrets) Drop(ctx context.Context, except []*Login) error {
	used, err := s.Client.ListMetadata(ctx, kube.Query{Resource: kube.Secrets, Namespace: s.Namespace, Labels: userLabel + s.Release})
	for _, secret := range used.Objects {
		if byName(except)[secret.GetName()] != nil {
			continue
		}
		err = cmp.Or(err, s.change(ctx, secret.GetName(), func(live *kube.Object) (*kube.Object, error) {
			if live == nil || slices.Equal(usersOf(live), []string{s.Release}) {
				return nil, nil
			}
			left, others := live.DeepCopy(), live.GetLabels()
			delete(others, userLabel+s.Release)
			left.SetLabels(others)
			return left, nil
		}))
	}
	return err
}

// change makes a Secret what want makes of it; nil is absent. Another release may be doing the same.
func (s Secrets) change(ctx context.Context, name string, want func(live *kube.Object) (*kube.Object, error)) error {
	for race := 1; ; race++ {
		live, err := s.Client.Get(ctx, s.ref(name))
		if err != nil {
			return err
		}
		wanted, err := want(live)
		switch {
		case err != nil || reflect.DeepEqual(live, wanted):
			return err
		case live == nil:
			_, err = s.Client.Create(ctx, s.ref(name), wanted, kube.WriteOptions{})
		case wanted == nil:
			err = s.Client.DeleteUnchanged(ctx, s.ref(name), live)
		default:
			_, err = s.Client.Update(ctx, s.ref(name), wanted, kube.WriteOptions{})
		}
		if err == nil {
			return nil
		}
		raced := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || live != nil && apierrors.IsNotFound(err)
		if !raced || race == kube.MaxConflictRetries {
			return fmt.Errorf("write the pull secret %s: %w", name, err)
		}
		retry.Sleep(ctx, retry.Backoff(race))
	}
}
