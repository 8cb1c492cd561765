package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// explainAfter is when pods and events begin to be watched. They only explain a delay.
	explainAfter = 300 * time.Millisecond
	// explainPatience is how long a failure's report waits for them.
	explainPatience = 2 * time.Second
	// reportInterval is the least time between two reports of what is awaited.
	reportInterval = time.Second
)

// Waiter waits for objects by watch.
type Waiter struct {
	Client *kube.Client
	// StuckAfter is how long a pod may be held by a cause that waiting rarely mends. Zero is for ever.
	StuckAfter time.Duration
	// Report is told what is awaited and why, as that changes. Its error ends the wait.
	Report func(message string, awaited ...*kdumgrv1.Resource) error
	// ReleaseSlot is called when there is something to wait for, and what it returns when that is over.
	ReleaseSlot func() (resume func())
}

// Wait returns once all the subjects meet the goal at the same time. It fails with a diagnosis when
// one fails (ObjectFailed), when one has been stuck too long (Stuck), or at ctx's deadline (Timeout).
func (w Waiter) Wait(ctx context.Context, goal Condition, subjects []ObjectState) error {
	// An object without a generation has no controller that could make it unready later.
	subjects = slices.DeleteFunc(slices.Clone(subjects), func(s ObjectState) bool {
		return s.Object.GetGeneration() == 0 && goal(s, FindNothing).Ready()
	})
	if !slices.ContainsFunc(subjects, func(s ObjectState) bool { return !goal(s, FindNothing).Ready() }) {
		return nil
	}
	run := &wait{Waiter: w, goal: goal, subjects: subjects, mirrors: newMirrors(w.Client), started: time.Now()}
	defer w.ReleaseSlot()()
	defer run.mirrors.close()
	for {
		start := time.Now()
		round := run.judge(ctx)
		if len(round.awaited) == 0 {
			return nil
		}
		// However fast pods come and go, a wait takes a small share of a core.
		rested := time.Now().Add(min(10*time.Since(start), time.Second))
		wake, err := run.decide(round)
		if err != nil {
			return err
		}
		quiet, err := run.report(round)
		if err != nil {
			return err
		}
		select {
		case <-run.mirrors.changed:
			run.rest(ctx, rested, round.awaited)
		case <-time.After(min(wake, quiet)):
		case <-ctx.Done():
			return round.giveUp(ctx.Err())
		}
	}
}

// FindNothing is the Finder that cannot tell.
func FindNothing(kube.Query) []*kube.Object { return nil }

// wait is the state of one Wait.
type wait struct {
	Waiter
	goal     Condition
	subjects []ObjectState
	mirrors  *mirrors
	started  time.Time
	// heldSince is when each present hold was first seen, on this machine's clock.
	heldSince map[string]time.Time
	// failedAt is when an object was first seen to have failed.
	failedAt time.Time
	// said is the last report, made at saidAt.
	said   string
	saidAt time.Time
}

type finding struct {
	Ref     kube.Ref
	subject *ObjectState
	Result
}

// round is the verdicts at one moment.
type round struct {
	awaited []finding
	// explaining is whether pods and events were asked for, and explained whether they had all come.
	explaining, explained bool
	// blind is why a subject cannot be seen.
	blind error
}

func (w *wait) judge(ctx context.Context) round {
	explaining := time.Since(w.started) >= explainAfter || !w.failedAt.IsZero()
	r := round{explaining: explaining, explained: explaining}
	find := FindNothing
	if explaining {
		find = func(q kube.Query) []*kube.Object {
			seen := w.mirrors.get(ctx, q)
			r.explained = r.explained && (seen.listed || seen.err != nil)
			return seen.objects
		}
	}
	for i := range w.subjects {
		s := &w.subjects[i]
		seen := w.mirrors.get(ctx, s.Query())
		s.follow(seen)
		if verdict := w.goal(*s, find); !verdict.Ready() {
			r.awaited = append(r.awaited, finding{s.Ref, s, verdict})
			r.blind = cmp.Or(r.blind, seen.err)
		}
	}
	w.mirrors.sweep()
	return r
}

// rest waits until a time, or until each of the awaited has been seen to meet the goal. That costs
// little to tell, as it needs no explanation and looks at one subject at a time.
func (w *wait) rest(ctx context.Context, until time.Time, awaited []finding) {
	ctx, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	for _, f := range awaited {
		s := f.subject
		for judged := *s; ; judged = *s {
			if s.follow(w.mirrors.byQuery[s.Query()].view()); *s != judged && w.goal(*s, FindNothing).Ready() {
				break
			}
			select {
			case <-w.mirrors.changed:
			case <-ctx.Done():
				return
			}
		}
	}
}

// follow brings the subject up to date. One that was being deleted is gone once another has its name.
func (s *ObjectState) follow(seen view) {
	switch {
	case !seen.listed:
	case len(seen.objects) == 0:
		s.Object, s.Gone = cmp.Or(seen.deleted, s.Object), true
	case s.Object.GetDeletionTimestamp() != nil && seen.objects[0].GetUID() != s.Object.GetUID():
		s.Gone = true
	default:
		s.Object, s.Gone = seen.objects[0], false
	}
}

// decide returns why the wait is over, or else how long it may sleep if nothing changes.
func (w *wait) decide(r round) (time.Duration, error) {
	now := time.Now()
	if r.blind != nil && kube.IsRefusal(r.blind) && !kdu.Is(r.blind, kdu.CredentialsRejected) {
		return 0, fmt.Errorf("wait for %s: %w", r.awaited[0].Ref, r.blind)
	}
	if i := slices.IndexFunc(r.awaited, func(f finding) bool { return f.Health == kdumgrv1.Health_HEALTH_FAILED }); i >= 0 {
		if w.failedAt.IsZero() {
			w.failedAt = now
			return 0, nil
		}
		if left := explainPatience - now.Sub(w.failedAt); !r.explained && left > 0 {
			return left, nil
		}
		return 0, r.fail(kdu.ObjectFailed, "%s failed: %s: %s", r.awaited[i].Ref, r.awaited[i].Reason, r.awaited[i].Message)
	}

	wake := time.Hour
	if !r.explaining {
		wake = explainAfter - now.Sub(w.started)
	}
	held := map[string]time.Time{}
	var stuck []finding
	for _, f := range r.awaited {
		longest := time.Duration(-1)
		for _, hold := range f.holds {
			held[hold] = cmp.Or(w.heldSince[hold], now)
			longest = max(longest, now.Sub(held[hold]))
		}
		switch {
		case longest < 0 || w.StuckAfter == 0 || r.blind != nil:
		case longest >= w.StuckAfter:
			stuck = append(stuck, f)
		default:
			wake = min(wake, w.StuckAfter-longest)
		}
	}
	w.heldSince = held
	if len(stuck) > 0 {
		return 0, r.fail(kdu.Stuck, "stuck for %s: %s", w.StuckAfter, describe(stuck))
	}
	return wake, nil
}

// report says what is awaited, if that is news. It returns how long a report may be put off.
func (w *wait) report(r round) (time.Duration, error) {
	message := "waiting for " + describe(r.awaited)
	if !r.explained || message == w.said {
		return time.Hour, nil
	}
	if left := reportInterval - time.Since(w.saidAt); left > 0 {
		return left, nil
	}
	w.said, w.saidAt = message, time.Now()
	return time.Hour, w.Report(message, r.resources()...)
}

func (r round) resources() []*kdumgrv1.Resource {
	resources := make([]*kdumgrv1.Resource, len(r.awaited))
	for i, f := range r.awaited {
		resources[i] = f.Resource(f.Ref)
	}
	return resources
}

func (r round) giveUp(cause error) error {
	switch {
	case !errors.Is(cause, context.DeadlineExceeded):
		return cause
	case r.blind != nil:
		return r.fail(kdu.AsError(r.blind).Reason, "%v; last seen: %s", r.blind, describe(r.awaited))
	}
	return r.fail(kdu.Timeout, "timed out waiting for %s", describe(r.awaited))
}

func (r round) fail(reason kdu.Reason, format string, args ...any) error {
	err := kdu.Errorf(reason, format, args...)
	err.Diagnosis = r.resources()
	return err
}

func describe(findings []finding) string {
	lines := make([]string, len(findings))
	for i, f := range findings {
		lines[i] = fmt.Sprintf("%s (%s)", f.Ref, f.Message)
	}
	return kdu.Enumerate(lines, ", ")
}
