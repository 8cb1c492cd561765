package action

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/hooks"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/connector/status"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	maxTestLogBytes = 32 << 10
	maxTestLogLines = 1000
	// testCleanupTimeout is the time for reading a test's log, and for storing the results. A test may
	// have used up the operation's own time.
	testCleanupTimeout = 15 * time.Second
)

// RunTests runs a revision's test hooks, or those with the given names, and goes on after one that
// fails. It calls report once for each test, before a delete policy can remove the test's log. The
// operation's next checkpoint follows directly.
func (r *Release) RunTests(ctx context.Context, id release.RevisionID, names []string, report func(*kdumgrv1.TestResult)) error {
	s := r.state
	revision := s.Storage.Find(int(id.Number))
	if release.IDOf(revision) != id {
		return errRevisionRemoved(id.Number)
	}
	if err := s.AddPastSecrets(ctx, s.Client, revision); err != nil {
		return err
	}
	content, err := revision.Content()
	if err != nil {
		return err
	}
	tests, err := selectTests(hooks.ForEvent(content.Hooks, helmrelease.HookTest), names)
	if err != nil {
		return err
	}
	if len(tests) == 0 {
		r.Reporter.Warn("the chart has no tests")
		return nil
	}

	e := r.newExecutor(Result{}, false)
	runner := e.hookRunner(helmrelease.HookTest)
	runner.OnTestEnd = func(hook *helmrelease.Hook, items []*apply.Item, run hooks.Run) {
		report(&kdumgrv1.TestResult{
			Kind: hook.Kind, Name: items[0].Name, Passed: run.Failure == nil, Message: run.Failure.GetMessage(),
			Log: r.testLog(ctx, items), StartTime: kube.Timestamp(run.StartTime), EndTime: kube.Timestamp(run.EndTime),
		})
	}
	_, runErr := runner.Run(ctx, tests)

	storeCtx, cancel := lease.Detach(ctx, time.Now().Add(testCleanupTimeout))
	defer cancel()
	hooks.SetLastRuns(tests, r.hookLog.Runs(), helmrelease.HookTest)
	if err := s.Storage.Update(storeCtx, revision, revision.Status(), ""); err != nil {
		r.Reporter.Warn("the test results could not be written to the release Secret: " + err.Error())
	}
	return runErr
}

// selectTests returns the named tests, or all if there are no names. It always keeps the test hooks that
// are neither Jobs nor Pods, because the tests may need them.
func selectTests(all []*helmrelease.Hook, names []string) ([]*helmrelease.Hook, error) {
	var known []string
	for _, hook := range all {
		if hooks.IsWorkload(hook) {
			known = append(known, hook.Name)
		}
	}
	for i, name := range names {
		if !slices.Contains(known, name) {
			return nil, kdu.FieldErrorf(kdu.InvalidArgument, fmt.Sprintf("tests[%d]", i),
				"the chart has no test %.300q. Its tests are: %s", name, kdu.Enumerate(known, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(hook *helmrelease.Hook) bool {
		return len(names) > 0 && hooks.IsWorkload(hook) && !slices.Contains(names, hook.Name)
	}), nil
}

// testLog returns the end of what a test's containers have logged, masked.
func (r *Release) testLog(ctx context.Context, items []*apply.Item) string {
	ctx, cancel := lease.Detach(ctx, time.Now().Add(testCleanupTimeout))
	defer cancel()
	log := r.state.Masker.Text(status.Tail(ctx, r.state.Client, items, maxTestLogLines, func(err error) {
		r.Reporter.Warn(fmt.Sprintf("the log of the test %s cannot be read: %v", items[0].Name, err))
	}))
	return strings.ToValidUTF8(log[max(0, len(log)-maxTestLogBytes):], "")
}
