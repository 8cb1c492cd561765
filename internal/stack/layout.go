package stack

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync/atomic"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	maxApps = 1000
	// initSuffix is added to a stack's name to name the release of its init.
	initSuffix = "-init"
)

var envName = regexp.MustCompile(`^[A-Za-z_][-.A-Za-z0-9_]{0,252}$`)

// layout is an ApplyStackRequest with its defaults filled in and its apps sorted.
type layout struct {
	target    kdu.Target
	namespace string
	// init is nil if the request has no init.
	init *appSpec
	// apps has each app after its dependencies.
	apps       []*appSpec
	byName     map[string]*appSpec
	byInstance map[kdu.Target]*appSpec
	// size is how large the request is in its operation's record, as far as its values have been downloaded.
	size atomic.Int64
}

// appSpec is what a request asks for one app, or for the init.
type appSpec struct {
	// field is the app's path in the request: "apps[4]", or "init".
	field string
	// app is the app's entry in the resulting stack.
	app *kdumgrv1.StackApp
	// upgrade is the request for the app's child operation. It shares its chart and its values layers with the stack's request.
	upgrade *kdumgrv1.UpgradeRequest
	// stackApp tells the child operation which stack the instance belongs to.
	stackApp *recordv1.Member
}

func (a *appSpec) target() kdu.Target { return instanceOf(a.app) }

// wrapError makes an error about the app say where the app is in the request.
func (a *appSpec) wrapError(err error) error {
	if apiErr, ok := errors.AsType[*kdu.Error](err); ok && apiErr.Field == "apps" {
		// The error is about all the apps together.
		return err
	}
	if a.stackApp.GetEnvironment() {
		return kdu.InParentField(a.field, err)
	}
	return errorInApp(a.field, a.app.GetName(), err)
}

// errorInApp puts an app's path in front of an error's field, and adds the app's name to the message. The name
// goes last, because clients rely on a message that starts with its field. Errors that blame no field, such as
// the store's, stay as they are.
func errorInApp(field, name string, err error) error {
	err = kdu.InParentField(field, err)
	apiErr, ok := errors.AsType[*kdu.Error](err)
	if !ok || apiErr.Field == "" || name == "" {
		return err
	}
	named := kdu.AsError(err)
	named.Message += fmt.Sprintf(" (in app %.80q)", name)
	return named
}

// all returns the init, if there is one, and then the apps.
func (l *layout) all() []*appSpec {
	if l.init == nil {
		return l.apps
	}
	return append([]*appSpec{l.init}, l.apps...)
}

// dependenciesOf returns what must be ready before an app starts: the init, and the apps in its depends_on.
func (l *layout) dependenciesOf(spec *appSpec) []*appSpec {
	var dependencies []*appSpec
	if l.init != nil && spec != l.init {
		dependencies = append(dependencies, l.init)
	}
	for _, name := range spec.app.GetDependsOn() {
		dependencies = append(dependencies, l.byName[name])
	}
	return dependencies
}

// newLayout makes all the checks of a request that need neither the store nor a cluster. The request's namespace must be set.
func newLayout(target kdu.Target, req *kdumgrv1.ApplyStackRequest) (*layout, error) {
	if err := checkStackFields(req); err != nil {
		return nil, err
	}
	l := &layout{target: target, namespace: req.GetNamespace(), byName: map[string]*appSpec{}, byInstance: map[kdu.Target]*appSpec{}}
	if req.GetInit() != nil {
		if err := l.addInit(req); err != nil {
			return nil, err
		}
	}
	var names []string
	for i, app := range req.GetApps() {
		field := fmt.Sprintf("apps[%d]", i)
		if err := l.addApp(req, app, field); err != nil {
			return nil, errorInApp(field, app.GetName(), err)
		}
		names = append(names, app.GetName())
	}
	sorted, err := sortRequestedApps(names, l.byName)
	if err != nil {
		return nil, err
	}
	for _, name := range sorted {
		l.apps = append(l.apps, l.byName[name])
	}
	return l, nil
}

func checkStackFields(req *kdumgrv1.ApplyStackRequest) error {
	switch {
	case len(req.GetApps()) > maxApps:
		return kdu.FieldErrorf(kdu.LimitExceeded, "apps", "the stack has %d apps, and the limit is %d", len(req.GetApps()), maxApps)
	case req.GetMaxParallel() < 0:
		return kdu.FieldErrorf(kdu.InvalidArgument, "max_parallel", "%d is negative", req.GetMaxParallel())
	case req.GetMaxFailures() < 0:
		return kdu.FieldErrorf(kdu.InvalidArgument, "max_failures", "%d is negative", req.GetMaxFailures())
	}
	if err := kdu.CheckNamespace(req.GetNamespace()); err != nil {
		return err
	}
	return kdu.Options{Options: req.GetOptions()}.Check()
}

func (l *layout) addInit(req *kdumgrv1.ApplyStackRequest) error {
	init := req.GetInit()
	target := kdu.Target{Cluster: l.target.Cluster, Namespace: l.namespace, Name: l.target.Name + initSuffix}
	if kdu.CheckName(target.Name) != nil {
		return kdu.FieldErrorf(kdu.InvalidArgument, "name",
			"the init's release would be named %s, which is too long: choose a shorter name for the stack", target.Name)
	}
	// The init's Pods and Jobs must complete before any app starts, even if the apps are not waited for.
	options := mergeOptions(req.GetOptions(), nil)
	options.SkipWait = false
	l.init = l.newSpec(req, "init", target, &kdumgrv1.UpgradeRequest{Chart: init.GetChart(), Values: init.GetValues(), Options: options})
	l.init.stackApp.Environment = true
	if err := checkFromAppLayers(l.init); err != nil {
		return l.init.wrapError(err)
	}
	if len(init.GetEnv()) == 0 {
		return nil
	}
	env, err := envLayer(init.GetEnv())
	if err != nil {
		return err
	}
	l.init.upgrade.Values = append(slices.Clip(init.GetValues()), env)
	return nil
}

// envLayer returns the values layer that sets .Values.env for the init's chart.
func envLayer(env map[string]string) (*kdumgrv1.ValuesLayer, error) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if !envName.MatchString(name) {
			return nil, kdu.FieldErrorf(kdu.InvalidArgument, "init.env",
				"invalid variable name %.80q: use letters, digits, '_', '-' and '.', and start with a letter or '_'", name)
		}
	}
	text, err := json.Marshal(env)
	if err != nil {
		return nil, err
	}
	return &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetJson{SetJson: "env=" + string(text)}, Sensitive: true}, nil
}

// addApp adds an app to l.byName. The fields in its errors are relative to the app.
func (l *layout) addApp(req *kdumgrv1.ApplyStackRequest, app *kdumgrv1.App, field string) error {
	target, err := l.appTarget(app)
	if err != nil {
		return err
	}
	options := mergeOptions(req.GetOptions(), app.GetOptions())
	if err := (kdu.Options{Options: options}).Check(); err != nil {
		return err
	}
	if err := l.checkAppNames(app, target); err != nil {
		return err
	}
	spec := l.newSpec(req, field, target, &kdumgrv1.UpgradeRequest{
		Chart: app.GetChart(), Values: app.GetValues(), Options: options, PostRender: app.GetPostRender(),
		NamespaceLabels: app.GetNamespaceLabels(), Labels: app.GetLabels(),
	})
	spec.app.DependsOn = slices.Compact(slices.Sorted(slices.Values(app.GetDependsOn())))
	if app.GetName() != target.Name {
		spec.app.Name, spec.app.ReleaseName = app.GetName(), target.Name
	}
	l.byName[app.GetName()], l.byInstance[target] = spec, spec
	return checkFromAppLayers(spec)
}

// appTarget returns an app's instance. By default it is on the stack's cluster, in a namespace of its own.
func (l *layout) appTarget(app *kdumgrv1.App) (kdu.Target, error) {
	cluster, err := kdu.ParseClusterID(cmp.Or(app.GetClusterId(), string(l.target.Cluster)))
	if err != nil {
		return kdu.Target{}, err
	}
	if err := kdu.CheckName(app.GetName()); err != nil {
		return kdu.Target{}, err
	}
	if err := kdu.CheckNamespace(app.GetNamespace()); err != nil {
		return kdu.Target{}, err
	}
	if err := kdu.CheckNameIn("release_name", app.GetReleaseName()); err != nil {
		return kdu.Target{}, err
	}
	namespace := cmp.Or(app.GetNamespace(), l.namespace+"-"+app.GetName())
	return kdu.Target{Cluster: cluster, Namespace: namespace, Name: cmp.Or(app.GetReleaseName(), app.GetName())}, nil
}

// checkAppNames refuses a name that is missing, that is taken, or that gives an invalid default namespace.
func (l *layout) checkAppNames(app *kdumgrv1.App, target kdu.Target) error {
	releaseField := "name"
	if app.GetReleaseName() != "" {
		releaseField = "release_name"
	}
	switch name := app.GetName(); {
	case name == "":
		return kdu.FieldErrorf(kdu.InvalidArgument, "name", "is required")
	case l.byName[name] != nil:
		return kdu.FieldErrorf(kdu.InvalidArgument, "name", "%q is repeated: %s has the same name", name, l.byName[name].field)
	case l.byInstance[target] != nil:
		return kdu.FieldErrorf(kdu.InvalidArgument, releaseField, "%s has the same release %q, in the same namespace", l.byInstance[target].field, target.Name)
	case l.init != nil && l.init.target() == target:
		return kdu.FieldErrorf(kdu.InvalidArgument, releaseField, "%q is the name of the init's release: choose another name or namespace", target.Name)
	case kdu.CheckNamespace(target.Namespace) != nil:
		return kdu.FieldErrorf(kdu.InvalidArgument, "name",
			"the default namespace %s is too long (63 characters at most) or has a dot: set the app's namespace", target.Namespace)
	}
	return nil
}

// newSpec completes upgrade with its target and with the fields that all the apps of a stack share.
func (l *layout) newSpec(req *kdumgrv1.ApplyStackRequest, field string, target kdu.Target, upgrade *kdumgrv1.UpgradeRequest) *appSpec {
	upgrade.ClusterId, upgrade.Namespace, upgrade.Name = string(target.Cluster), target.Namespace, target.Name
	upgrade.RegistryCredentials, upgrade.RevealSecrets = req.GetRegistryCredentials(), req.GetRevealSecrets()
	return &appSpec{
		field: field, upgrade: upgrade, stackApp: &recordv1.Member{Stack: stackID(l.target), Adopt: req.GetAdopt()},
		app: &kdumgrv1.StackApp{ClusterId: string(target.Cluster), Namespace: target.Namespace, Name: target.Name, Outcome: pending},
	}
}

// mergeOptions returns a copy of the stack's options, in which each field that the app sets has the app's value.
func mergeOptions(stack, app *kdumgrv1.Options) *kdumgrv1.Options {
	options := proto.CloneOf(cmp.Or(stack, &kdumgrv1.Options{}))
	app.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		options.ProtoReflect().Set(field, value)
		return true
	})
	return options
}

// initialStack returns the stack with which an apply begins: all the requested apps are pending. The apps
// of the stored stack that the request no longer lists stay in it, marked as unlisted. stored may be nil.
func (l *layout) initialStack(stored *kdumgrv1.Stack) *kdumgrv1.Stack {
	now := timestamppb.Now()
	stack := &kdumgrv1.Stack{
		ClusterId: string(l.target.Cluster), Name: l.target.Name, Namespace: l.namespace, State: kdumgrv1.StackState_STACK_STATE_APPLYING,
		CreateTime: cmp.Or(stored.GetCreateTime(), now), UpdateTime: now,
	}
	listed := map[kdu.Target]bool{}
	for _, spec := range l.all() {
		listed[spec.target()] = true
		if spec == l.init {
			stack.Init = spec.app
		} else {
			stack.Apps = append(stack.Apps, spec.app)
		}
	}
	for _, old := range allApps(stored) {
		if listed[instanceOf(old)] {
			continue
		}
		unlisted := &kdumgrv1.StackApp{
			ClusterId: old.GetClusterId(), Namespace: old.GetNamespace(), Name: old.GetName(), ReleaseName: old.GetReleaseName(),
			DependsOn: old.GetDependsOn(), Revision: old.GetRevision(), Outcome: kept, Unlisted: true,
		}
		if old == stored.GetInit() {
			stack.Init = unlisted
		} else {
			stack.Apps = append(stack.Apps, unlisted)
		}
	}
	return stack
}
