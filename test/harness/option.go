package harness

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Option changes the request of an Install, an Upgrade or another call that changes a release.
// It works on an UpgradeRequest, which has the fields of all these calls.
type Option func(*kdumgrv1.UpgradeRequest)

// Layer adds a layer of values.
func Layer(l *kdumgrv1.ValuesLayer) Option {
	return func(r *kdumgrv1.UpgradeRequest) { r.Values = append(r.Values, l) }
}

// Set adds a layer like Helm's --set.
func Set(text string) Option {
	return Layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_Set{Set: text}})
}

// SetString adds a layer like Helm's --set-string.
func SetString(text string) Option {
	return Layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetString{SetString: text}})
}

// SetJSON adds a layer like Helm's --set-json.
func SetJSON(text string) Option {
	return Layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetJson{SetJson: text}})
}

// SetLiteral adds a layer like Helm's --set-literal.
func SetLiteral(text string) Option {
	return Layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetLiteral{SetLiteral: text}})
}

// Values adds a layer of YAML, like Helm's --values.
func Values(text string) Option {
	return Layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_Yaml{Yaml: text}})
}

// ValuesAt adds a layer that the server downloads.
func ValuesAt(url string, credentials *kdumgrv1.Credentials) Option {
	return Layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_Url{Url: url}, Credentials: credentials})
}

// FromApp adds a layer that takes an address from another app of a stack.
func FromApp(from *kdumgrv1.FromApp) Option {
	return Layer(&kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_FromApp{FromApp: from}})
}

// Sensitive marks the layer that an option adds as sensitive.
func Sensitive(add Option) Option {
	return func(r *kdumgrv1.UpgradeRequest) {
		add(r)
		r.Values[len(r.Values)-1].Sensitive = true
	}
}

// Layers returns the layers that the options add.
func Layers(opts ...Option) []*kdumgrv1.ValuesLayer { return (&Fixture{}).Request(opts).GetValues() }

// Chart sends a chart's archive in the request.
func Chart(archive []byte) Option {
	return func(r *kdumgrv1.UpgradeRequest) {
		r.Chart = &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Archive{Archive: archive}}
	}
}

// ChartFrom sets the request's chart, in place of an archive.
func ChartFrom(c *kdumgrv1.Chart) Option { return func(r *kdumgrv1.UpgradeRequest) { r.Chart = c } }

// ValuesPolicy sets how an upgrade treats the values of the earlier revision.
func ValuesPolicy(p kdumgrv1.ValuesPolicy) Option {
	return func(r *kdumgrv1.UpgradeRequest) { r.ValuesPolicy = p }
}

// Timeout sets options.timeout.
func Timeout(d time.Duration) Option {
	return func(r *kdumgrv1.UpgradeRequest) { r.Options.Timeout = durationpb.New(d) }
}

// StuckAfter sets options.stuck_after.
func StuckAfter(d time.Duration) Option {
	return func(r *kdumgrv1.UpgradeRequest) { r.Options.StuckAfter = durationpb.New(d) }
}

// RequestID sets request_id.
func RequestID(id string) Option { return func(r *kdumgrv1.UpgradeRequest) { r.RequestId = id } }

// PostRender sets post_render.
func PostRender(changes *kdumgrv1.PostRender) Option {
	return func(r *kdumgrv1.UpgradeRequest) { r.PostRender = changes }
}

// PullSecret adds a registry credential, which the server writes to a Secret of that name.
func PullSecret(name, password string) Option {
	return func(r *kdumgrv1.UpgradeRequest) {
		r.RegistryCredentials = append(r.RegistryCredentials,
			&kdumgrv1.RegistryCredential{SecretName: name, Server: "registry.invalid:5000", Username: Username, Password: password})
	}
}

// Async sets async.
func Async(r *kdumgrv1.UpgradeRequest) { r.Async = true }

// ValidateOnly sets validate_only.
func ValidateOnly(r *kdumgrv1.UpgradeRequest) { r.ValidateOnly = true }

// ForceUnlock sets options.force_unlock.
func ForceUnlock(r *kdumgrv1.UpgradeRequest) { r.Options.ForceUnlock = true }

// SkipWait sets options.skip_wait.
func SkipWait(r *kdumgrv1.UpgradeRequest) { r.Options.SkipWait = true }

// SkipHooks sets options.skip_hooks.
func SkipHooks(r *kdumgrv1.UpgradeRequest) { r.Options.SkipHooks = true }

// KeepOnFailure sets options.keep_on_failure.
func KeepOnFailure(r *kdumgrv1.UpgradeRequest) { r.Options.KeepOnFailure = true }

// Strict sets options.strict.
func Strict(r *kdumgrv1.UpgradeRequest) { r.Options.Strict = true }

// ClientSide sets options.apply_method.
func ClientSide(r *kdumgrv1.UpgradeRequest) {
	r.Options.ApplyMethod = kdumgrv1.ApplyMethod_APPLY_METHOD_CLIENT_SIDE
}

// ServerSide sets options.apply_method.
func ServerSide(r *kdumgrv1.UpgradeRequest) {
	r.Options.ApplyMethod = kdumgrv1.ApplyMethod_APPLY_METHOD_SERVER_SIDE
}

// ForceConflicts sets options.force_conflicts.
func ForceConflicts(r *kdumgrv1.UpgradeRequest) { r.Options.ForceConflicts = true }

// Request returns a request for the fixture's release, with the options applied.
func (f *Fixture) Request(opts []Option) *kdumgrv1.UpgradeRequest {
	r := &kdumgrv1.UpgradeRequest{
		ClusterId: f.ClusterID, Namespace: f.Namespace, Name: f.Release,
		Options: &kdumgrv1.Options{Timeout: durationpb.New(2 * WaitTimeout)},
	}
	for _, add := range opts {
		add(r)
	}
	return r
}
