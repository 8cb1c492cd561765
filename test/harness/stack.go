package harness

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// NewStackFixture is NewFixture followed by ForStack.
func NewStackFixture(t *testing.T) *Fixture {
	t.Helper()
	return NewFixture(t).ForStack()
}

// ForStack returns a fixture whose release name and namespace are the name of a new stack.
// The name is short, since an app's namespace adds the app's name to it.
func (f *Fixture) ForStack() *Fixture {
	name := uniqueName("stack")
	return f.InNamespace(name).Named(name)
}

// OfApp returns the fixture of one of the stack's apps.
func (f *Fixture) OfApp(app string) *Fixture {
	return f.InNamespace(f.Namespace + "-" + app).Named(app)
}

// App returns an app of a stack. Its chart is Breakable unless an option gives another.
func (f *Fixture) App(name string, after []string, opts ...Option) *kdumgrv1.App {
	r := f.Request(append([]Option{Chart(f.ChartOf(Breakable))}, opts...))
	return &kdumgrv1.App{Name: name, DependsOn: after, Chart: r.GetChart(), Values: r.GetValues(), PostRender: r.GetPostRender()}
}

// After lists the apps that an app depends on.
func After(names ...string) []string { return names }

// StackRequest returns the request that applies a stack of the apps.
func (f *Fixture) StackRequest(apps ...*kdumgrv1.App) *kdumgrv1.ApplyStackRequest {
	return &kdumgrv1.ApplyStackRequest{ClusterId: f.ClusterID, Name: f.Release, Apps: apps,
		Options: &kdumgrv1.Options{Timeout: durationpb.New(3 * WaitTimeout)}}
}

// TryApplyStack calls ApplyStack, and returns only its error.
func (f *Fixture) TryApplyStack(req *kdumgrv1.ApplyStackRequest) error {
	return ErrOf(f.Server.ApplyStack(f.Ctx, req))
}

// ApplyStack calls ApplyStack, which must succeed.
func (f *Fixture) ApplyStack(req *kdumgrv1.ApplyStackRequest) *kdumgrv1.ApplyStackResponse {
	f.Helper()
	resp, err := f.Server.ApplyStack(f.Ctx, req)
	require.NoError(f, err)
	return resp
}

// DeleteStack calls DeleteStack, and checks that the stack is gone.
func (f *Fixture) DeleteStack() *kdumgrv1.DeleteStackResponse {
	f.Helper()
	resp, err := f.Server.DeleteStack(f.Ctx, &kdumgrv1.DeleteStackRequest{ClusterId: f.ClusterID, Name: f.Release})
	require.NoError(f, err)
	f.RequireError(ErrOf(f.Server.GetStack(f.Ctx, &kdumgrv1.GetStackRequest{ClusterId: f.ClusterID, Name: f.Release})),
		codes.NotFound, kdu.StackNotFound)
	return resp
}

// Outcomes returns what happened to each app, as "a installed, b failed".
func Outcomes(stack *kdumgrv1.Stack) string {
	var all []string
	for _, app := range append([]*kdumgrv1.StackApp{stack.GetInit()}, stack.GetApps()...) {
		if app != nil {
			all = append(all, app.GetName()+" "+strings.ToLower(strings.TrimPrefix(app.GetOutcome().String(), "APP_OUTCOME_")))
		}
	}
	return strings.ReplaceAll(strings.Join(all, ", "), stack.GetName()+"-", "")
}
