package stack

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	maxApps = 1000
	// initSuffix follows a stack's name in that of its environment's instance.
	initSuffix = "-init"
)

// member is an app or the environment, as a request has it.
type member struct {
	// field is where the request has it.
	field string
	// app is how results show it.
	app *kdumgrv1.StackApp
	// change shares its chart and its layers with the request.
	change *kdumgrv1.UpgradeRequest
	claim  *recordv1.Member
}

func (m *member) target() kdu.Target { return kdu.TargetOf(m.app) }

// layout is a request with its defaults.
type layout struct {
	target    kdu.Target
	namespace string
	// init may be nil. apps are in an order in which each follows its dependencies.
	init   *member
	apps   []*member
	byName map[string]*member
}

func (l *layout) members() []*member {
	if l.init == nil {
		return l.apps
	}
	return append([]*member{l.init}, l.apps...)
}

// before returns the members that one has to follow.
func (l *layout) before(m *member) (members []*member) {
	if l.init != nil && m != l.init {
		members = append(members, l.init)
	}
	for _, name := range m.app.GetDependsOn() {
		members = append(members, l.byName[name])
	}
	return members
}

// layOut refuses what is wrong with a request whatever the clusters hold. Its namespace must be set.
func layOut(target kdu.Target, req *kdumgrv1.ApplyStackRequest) (*layout, error) {
	l := &layout{target: target, namespace: req.GetNamespace(), byName: map[string]*member{}}
	switch {
	case len(req.GetApps()) > maxApps:
		return nil, kdu.FieldErrorf(kdu.LimitExceeded, "apps", "there are %d, and the limit is %d", len(req.GetApps()), maxApps)
	case req.GetMaxParallel() < 0:
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "max_parallel", "%d is negative", req.GetMaxParallel())
	case req.GetMaxFailures() < 0:
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "max_failures", "%d is negative", req.GetMaxFailures())
	}
	if err := cmp.Or(kdu.CheckNamespace(l.namespace), kdu.Options{Options: req.GetOptions()}.Check(), l.addInit(req)); err != nil {
		return nil, err
	}
	var listed []*member
	for i, app := range req.GetApps() {
		field := fmt.Sprintf("apps[%d]", i)
		m, err := l.addApp(req, app, field)
		if err != nil {
			return nil, kdu.InParentField(field, err)
		}
		listed = append(listed, m)
	}
	return l, l.order(listed)
}

func (l *layout) newMember(req *kdumgrv1.ApplyStackRequest, field string, target kdu.Target, change *kdumgrv1.UpgradeRequest) *member {
	change.ClusterId, change.Namespace, change.Name = string(target.Cluster), target.Namespace, target.Name
	change.RegistryCredentials, change.RevealSecrets = req.GetRegistryCredentials(), req.GetRevealSecrets()
	return &member{
		field: field, change: change, claim: &recordv1.Member{Stack: idOf(l.target)},
		app: &kdumgrv1.StackApp{ClusterId: change.GetClusterId(), Namespace: target.Namespace, Name: target.Name, Outcome: pending},
	}
}

func (l *layout) addInit(req *kdumgrv1.ApplyStackRequest) error {
	init := req.GetInit()
	if init == nil {
		return nil
	}
	target := kdu.Target{Cluster: l.target.Cluster, Namespace: l.namespace, Name: l.target.Name + initSuffix}
	if kdu.CheckName(target.Name) != nil {
		return kdu.FieldErrorf(kdu.InvalidArgument, "name", "is too long for the name of its init's release, %s", target.Name)
	}
	// Its Pods and Jobs have to complete whatever the apps do.
	options := overlay(req.GetOptions(), nil)
	options.SkipWait = false
	l.init = l.newMember(req, "init", target, &kdumgrv1.UpgradeRequest{Chart: init.GetChart(), Values: init.GetValues(), Options: options})
	l.init.claim.Environment = true
	if err := checkFromApp(l.init); err != nil || len(init.GetEnv()) == 0 {
		return kdu.InParentField("init", err)
	}
	for _, name := range slices.Sorted(maps.Keys(init.GetEnv())) {
		if !variableName.MatchString(name) {
			return kdu.FieldErrorf(kdu.InvalidArgument, "init.env", "%.80q is no variable's name: use letters, digits, '_', '-' and '.', with no digit first", name)
		}
	}
	text, err := json.Marshal(init.GetEnv())
	env := &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetJson{SetJson: "env=" + string(text)}, Sensitive: true}
	l.init.change.Values = append(slices.Clip(init.GetValues()), env)
	return err
}

var variableName = regexp.MustCompile(`^[A-Za-z_][-.A-Za-z0-9_]{0,252}$`)

func (l *layout) addApp(req *kdumgrv1.ApplyStackRequest, app *kdumgrv1.App, field string) (_ *member, err error) {
	target := kdu.Target{Cluster: l.target.Cluster, Namespace: cmp.Or(app.GetNamespace(), l.namespace+"-"+app.GetName()), Name: app.GetName()}
	if app.GetClusterId() != "" {
		target.Cluster, err = kdu.ParseClusterID(app.GetClusterId())
	}
	options := overlay(req.GetOptions(), app.GetOptions())
	if err := cmp.Or(err, kdu.CheckName(target.Name), kdu.CheckNamespace(app.GetNamespace()), kdu.Options{Options: options}.Check()); err != nil {
		return nil, err
	}
	switch first := l.byName[target.Name]; {
	case target.Name == "":
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "name", "is required")
	case first != nil:
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "name", "%q is repeated: %s has it too", target.Name, first.field)
	case l.init != nil && l.init.target() == target:
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "name", "%q is the name of the init's release", target.Name)
	case kdu.CheckNamespace(target.Namespace) != nil:
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "name", "makes the namespace %s, which is too long (63 characters at most) or has a dot: set its namespace", target.Namespace)
	}
	m := l.newMember(req, field, target, &kdumgrv1.UpgradeRequest{
		Chart: app.GetChart(), Values: app.GetValues(), Options: options, PostRender: app.GetPostRender(), NamespaceLabels: app.GetNamespaceLabels(), Labels: app.GetLabels(),
	})
	m.app.DependsOn = slices.Compact(slices.Sorted(slices.Values(app.GetDependsOn())))
	l.byName[target.Name] = m
	return m, checkFromApp(m)
}

// overlay returns a stack's options with the fields that an app sets in their place.
func overlay(shared, own *kdumgrv1.Options) *kdumgrv1.Options {
	options := proto.CloneOf(cmp.Or(shared, &kdumgrv1.Options{}))
	own.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		options.ProtoReflect().Set(field, value)
		return true
	})
	return options
}

// order keeps the request's order as far as the dependencies allow.
func (l *layout) order(listed []*member) error {
	placed := map[*member]bool{}
	var place func(m *member, path []string) error
	place = func(m *member, path []string) error {
		if i := slices.Index(path, m.app.GetName()); i >= 0 {
			return kdu.FieldErrorf(kdu.InvalidArgument, m.field+".depends_on", "the apps depend on each other in a cycle: %s -> %s", strings.Join(path[i:], " -> "), m.app.GetName())
		}
		for _, name := range m.app.GetDependsOn() {
			dependency := l.byName[name]
			if dependency == nil {
				return kdu.FieldErrorf(kdu.InvalidArgument, m.field+".depends_on", "%.80q is none of the stack's apps", name)
			}
			if placed[dependency] {
				continue
			}
			if err := place(dependency, append(path, m.app.GetName())); err != nil {
				return err
			}
		}
		if !placed[m] {
			placed[m], l.apps = true, append(l.apps, m)
		}
		return nil
	}
	for _, m := range listed {
		if err := place(m, nil); err != nil {
			return err
		}
	}
	return nil
}

// stack returns the stack as it is before any of the request is done. What was recorded and is not in
// the request stays in it.
func (l *layout) stack(recorded *kdumgrv1.Stack) *kdumgrv1.Stack {
	now := timestamppb.Now()
	stack := &kdumgrv1.Stack{
		ClusterId: string(l.target.Cluster), Name: l.target.Name, Namespace: l.namespace, State: kdumgrv1.StackState_STACK_STATE_APPLYING,
		CreateTime: cmp.Or(recorded.GetCreateTime(), now), UpdateTime: now,
	}
	listed := map[kdu.Target]bool{}
	for _, m := range l.members() {
		if listed[m.target()] = true; m == l.init {
			stack.Init = m.app
		} else {
			stack.Apps = append(stack.Apps, m.app)
		}
	}
	for _, old := range everyApp(recorded) {
		left := &kdumgrv1.StackApp{
			ClusterId: old.GetClusterId(), Namespace: old.GetNamespace(), Name: old.GetName(), DependsOn: old.GetDependsOn(), Revision: old.GetRevision(),
			Outcome: kept, Unlisted: true,
		}
		switch {
		case listed[kdu.TargetOf(old)]:
		case old == recorded.GetInit():
			stack.Init = left
		default:
			stack.Apps = append(stack.Apps, left)
		}
	}
	return stack
}

// everyApp returns a stack's init, if it has one, and then its apps.
func everyApp(stack *kdumgrv1.Stack) []*kdumgrv1.StackApp {
	if stack.GetInit() == nil {
		return slices.Clone(stack.GetApps())
	}
	return append([]*kdumgrv1.StackApp{stack.GetInit()}, stack.GetApps()...)
}
