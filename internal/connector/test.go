package connector

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lease"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	maxTestLog   = 32 << 10
	maxTestLines = 1000
	// testLogTime is what reading a test's log gets, even if the test has used up all the time.
	testLogTime = 15 * time.Second
)

// Test runs a revision's tests, or those of the names, and goes on after one that fails. It reports
// each once, before the journal is saved and a delete policy removes its log.
func (r *Release) Test(ctx context.Context, id RevisionID, names []string, report func(*kdumgrv1.TestResult)) error {
	revision := r.history.Find(int(id.Number))
	if idOf(revision) != id {
		return errRemoved(id.Number)
	}
	if err := r.learnPastSecrets(ctx, r.client, revision); err != nil {
		return err
	}
	content, err := revision.Content()
	if err != nil {
		return err
	}
	hooks, err := chooseTests(apply.HooksFor(content.Hooks, release.HookTest), names)
	if err != nil {
		return err
	}
	if len(hooks) == 0 {
		r.Warn("the chart has no tests")
		return nil
	}
	runner := r.hookRunner(release.HookTest)
	runner.Tested = func(hook *release.Hook, items []*apply.Item, run *recordv1.HookRun) {
		report(&kdumgrv1.TestResult{
			Kind: hook.Kind, Name: items[0].Name, Passed: run.GetFailure() == nil, Message: run.GetFailure().GetMessage(),
			Log: r.testLog(ctx, items), StartTime: run.GetStartTime(), EndTime: run.GetEndTime(),
		})
	}
	failure := runner.Run(ctx, hooks)

	ctx, cancel := lease.Detach(ctx, time.Now().Add(testLogTime))
	defer cancel()
	apply.NoteHookRuns(hooks, r.journal, release.HookTest)
	if err := r.history.Update(ctx, revision, revision.Status(), ""); err != nil {
		r.Warn("the results are not in the release's record: " + err.Error())
	}
	return failure
}

// chooseTests keeps the hooks that run nothing, as the tests may need them.
func chooseTests(hooks []*release.Hook, names []string) ([]*release.Hook, error) {
	var known []string
	for _, hook := range hooks {
		if apply.Runs(hook) {
			known = append(known, hook.Name)
		}
	}
	for i, name := range names {
		if !slices.Contains(known, name) {
			return nil, kdu.FieldErrorf(kdu.InvalidArgument, fmt.Sprintf("tests[%d]", i), "%.300q is none of the chart's tests, which are: %s", name, kdu.Enumerate(known, ", "))
		}
	}
	return slices.DeleteFunc(hooks, func(hook *release.Hook) bool {
		return len(names) > 0 && apply.Runs(hook) && !slices.Contains(names, hook.Name)
	}), nil
}

// testLog returns the end of what a test's containers have logged, each under its name if there are several.
func (r *Release) testLog(ctx context.Context, items []*apply.Item) string {
	ctx, cancel := lease.Detach(ctx, time.Now().Add(testLogTime))
	defer cancel()
	unread := func(err error) {
		if err != nil {
			r.Warn(fmt.Sprintf("the log of the test %s cannot be read: %v", items[0].Name, err))
		}
	}
	unread(apply.Read(ctx, r.client, items))
	pods, err := podsOf(ctx, r.client, items)
	unread(err)
	var text strings.Builder
	containers := slices.DeleteFunc(containersOf(pods), func(c container) bool { return c.silence(false) != "" })
	for _, c := range containers {
		if len(containers) > 1 {
			fmt.Fprintf(&text, "==> %s/%s <==\n", c.pod.Name, c.name)
		}
		q := c.query()
		q.Tail = new(int32(maxTestLines))
		unread(r.client.Log(ctx, q, func(_ time.Time, line string) error {
			text.WriteString(line + "\n")
			return nil
		}))
	}
	log := r.masker.Text(text.String())
	return strings.ToValidUTF8(log[max(0, len(log)-maxTestLog):], "")
}
