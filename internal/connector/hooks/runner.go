package hooks

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Operation is what a runner needs from the operation that it runs hooks for.
type Operation interface {
	ID() kdu.OperationID
	// Checkpoint adds an event and saves the operation, with its Log. If it fails, the caller must stop.
	Checkpoint(message string, awaited ...*kdumgrv1.Resource) error
	// ReportFailure returns an error in the form in which it may be stored. ctx is the failed work's.
	ReportFailure(ctx context.Context, failure error) *kdumgrv1.OperationError
}

// Runner runs the hooks of one event. It waits for a hook that the log shows as running, and skips one
// that the log shows as ended.
type Runner struct {
	Event     helmrelease.HookEvent
	Applier   *apply.Applier
	Operation Operation
	Log       Log
	// Resolve returns a hook's objects. It is called just before the hook runs, because an earlier hook
	// or object may have added their kind to the cluster.
	Resolve func(context.Context, *helmrelease.Hook) ([]manifest.Object, error)
	// OnTestEnd is set only for tests, and is called when a Job or Pod ends. With it, a failed hook
	// does not stop the others.
	OnTestEnd func(*helmrelease.Hook, []*apply.Item, Run)
}

// execution is a hook with its objects and its run.
type execution struct {
	hook  *helmrelease.Hook
	items []*apply.Item
	run   Run
}

// Run runs the hooks one after another. They must be in ForEvent's order. If one fails, leftInPlace has
// those of its objects that its delete policy keeps.
func (r Runner) Run(ctx context.Context, hooks []*helmrelease.Hook) (leftInPlace []kube.Ref, err error) {
	var succeeded []*execution
	for index, hook := range hooks {
		e := &execution{hook: hook, run: Run{Event: r.Event.String(), Index: index}}
		err := r.execute(ctx, e)
		if err == nil {
			succeeded = append(succeeded, e)
			continue
		}
		failedTest := r.OnTestEnd != nil && IsWorkload(hook) && e.run.Failure != nil && ctx.Err() == nil
		if !failedTest {
			return r.cleanUpAfterFailure(ctx, e, succeeded), fmt.Errorf("%s: %w", r.title(e), err)
		}
		r.cleanUpAfterFailure(ctx, e, nil)
	}
	// A hook may need an earlier one, such as its service account, so none is deleted before the last has ended.
	for _, e := range slices.Backward(succeeded) {
		if err := r.deleteByPolicy(ctx, e, helmrelease.HookSucceeded); err != nil {
			return nil, fmt.Errorf("%s: %w", r.title(e), err)
		}
	}
	return nil, nil
}

func (r Runner) title(e *execution) string {
	return fmt.Sprintf("%s hook %s", r.Event, cmp.Or(e.hook.Name, e.hook.Path))
}

// execute runs one hook, from as far as the log says that it has come.
func (r Runner) execute(ctx context.Context, e *execution) error {
	if err := r.readObjects(ctx, e); err != nil {
		return err
	}
	runs := r.Log.Runs()
	logged := slices.IndexFunc(runs, func(run Run) bool { return run.Event == e.run.Event && run.Index == e.run.Index })
	if logged >= 0 {
		e.run = runs[logged]
	} else if err := r.start(ctx, e); err != nil {
		return err
	}
	if !e.run.ended() {
		failure := r.createAndWait(ctx, e)
		if err := r.end(ctx, e, failure); err != nil {
			return err
		}
	}
	if e.run.Failure != nil {
		return kdu.FromProto(e.run.Failure)
	}
	return nil
}

func (r Runner) readObjects(ctx context.Context, e *execution) error {
	objects, err := r.Resolve(ctx, e.hook)
	if err != nil {
		return err
	}
	e.items = apply.Items(objects)
	for i, item := range e.items {
		if prefix := item.Body.GetGenerateName(); item.Name == "" && prefix != "" {
			item.Name = generatedName(prefix, r.Operation.ID(), r.Event, e.run.Index, i)
			item.Body.SetName(item.Name)
		}
	}
	return ReadAndCheck(ctx, r.Applier, e.items)
}

// generatedName takes the place of the API server's random name for metadata.generateName. A server
// that resumes the operation computes the same name, and so finds the object.
func generatedName(prefix string, op kdu.OperationID, event helmrelease.HookEvent, hookIndex, objectIndex int) string {
	suffix := sha256.Sum256(fmt.Appendf(nil, "%s%s%d %d", op, event, hookIndex, objectIndex))
	return fmt.Sprintf("%.57s%x", prefix, suffix[:3])
}

// start makes sure that the hook's objects are absent, except those that must stay, and logs the run.
func (r Runner) start(ctx context.Context, e *execution) error {
	for _, item := range e.items {
		if r.mustStay(item) {
			r.Applier.Warn(fmt.Sprintf("%s stays as it is, although the %s would replace it: deleting it would lose data", item, r.title(e)))
			continue
		}
		// An object that was an ordinary object of the release is the release's to replace.
		isInTheWay := item.Live != nil && item.Live.GetDeletionTimestamp() == nil && !r.Applier.Owner.Owns(item.Live)
		if isInTheWay && !deletedBy(e.hook, helmrelease.HookBeforeHookCreation) {
			return kdu.Errorf(kdu.HookFailed,
				"%s already exists, and the hook does not have the delete policy before-hook-creation: delete the object", item)
		}
	}
	if err := r.deleteAndWait(ctx, e); err != nil {
		return err
	}
	e.run.StartTime = time.Now()
	r.Log.Put(e.run)
	return r.Operation.Checkpoint("running the " + r.title(e))
}

// createAndWait creates those of the hook's objects that do not exist yet, and waits until all have completed.
func (r Runner) createAndWait(ctx context.Context, e *execution) error {
	if !e.run.Created {
		absent := slices.DeleteFunc(slices.Clone(e.items), func(item *apply.Item) bool { return item.Live != nil })
		if err := r.Applier.CreateIfAbsent(ctx, absent); err != nil {
			return err
		}
		e.run.Created = true
		r.Log.Put(e.run)
		// A Job may delete itself when it ends. A server that resumes must know not to create it again.
		if IsWorkload(e.hook) {
			if err := r.Operation.Checkpoint("waiting for the " + r.title(e)); err != nil {
				return err
			}
		}
	}
	return r.Applier.Wait(ctx, health.Completed, e.items...)
}

// end saves the run's outcome, before a delete policy removes the objects that show it.
func (r Runner) end(ctx context.Context, e *execution, failure error) error {
	e.run.EndTime = time.Now()
	outcome := " succeeded"
	if failure != nil {
		if kdu.Is(failure, kdu.ObjectFailed) {
			hookFailed := kdu.AsError(failure)
			hookFailed.Reason = kdu.HookFailed
			failure = hookFailed
		}
		e.run.Failure = r.Operation.ReportFailure(ctx, failure)
		outcome = " did not succeed"
	}
	r.Log.Put(e.run)
	if r.OnTestEnd != nil && IsWorkload(e.hook) {
		r.OnTestEnd(e.hook, e.items, e.run)
	}
	return r.Operation.Checkpoint("the " + r.title(e) + outcome)
}
