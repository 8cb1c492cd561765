package health

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/retry"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// detailsDelay is how long a wait runs before it also watches pods and events. Those only explain a
	// delay, so a short wait saves their requests.
	detailsDelay = 300 * time.Millisecond
	// detailsTimeout is how long the error about a failed object waits for its pods and events to be listed.
	detailsTimeout = 2 * time.Second
	// minRoundInterval limits how often changes start a round, however fast pods change. It can delay the end of a wait by as much.
	minRoundInterval = 20 * time.Millisecond
	// reportInterval is the minimum time between two progress reports.
	reportInterval = time.Second
	// maxSleep is the time until the next round if no object changes and no timer is due.
	maxSleep = time.Hour
)

// Waiter waits for objects by watching them.
type Waiter struct {
	Client *kube.Client
	// StuckAfter ends a wait once a pod has been stuck this long for one cause, such as an image that cannot
	// be pulled. Zero means never.
	StuckAfter time.Duration
	// Timeout ends each wait after this long. Zero means that only the context does.
	Timeout time.Duration
	// Report is called with the objects that are still pending, whenever they or their reasons change. Its error ends the wait.
	Report func(message string, pending ...*kdumgrv1.Resource) error
	// ReleaseSlot is called if there is anything to wait for. The function that it returns is called when the wait ends.
	ReleaseSlot func() (reacquire func())
	// Warn, if set, is told of an object that counts as ready without proof.
	Warn func(string)
}

// Wait returns once all the objects meet the condition at the same time. It returns an error with a diagnosis
// if an object fails (ObjectFailed), if a pod is stuck for StuckAfter (Stuck), or at ctx's deadline (Timeout).
func (w Waiter) Wait(ctx context.Context, condition Condition, objects []ObjectState) error {
	// An object without a generation has no controller that could make it unready later, so it needs no watch.
	objects = slices.DeleteFunc(slices.Clone(objects), func(s ObjectState) bool {
		return s.Object.GetGeneration() == 0 && w.check(condition, s, FindNothing).Ready()
	})
	if !slices.ContainsFunc(objects, func(s ObjectState) bool { return !w.check(condition, s, FindNothing).Ready() }) {
		return nil
	}
	if w.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, w.Timeout)
		defer cancel()
	}
	run := &wait{Waiter: w, condition: condition, objects: objects, informers: newInformerSet(w.Client), startedAt: time.Now()}
	var queries []kube.Query
	for _, object := range objects {
		queries = append(append(queries, object.Query()), WorkloadQueries(object)...)
	}
	run.informers.merger.Expect(queries...)
	reacquire := w.ReleaseSlot()
	defer reacquire()
	defer run.informers.close()
	return run.loop(ctx)
}

// check applies a condition, and passes its warning on.
func (w Waiter) check(condition Condition, s ObjectState, find Finder) Result {
	result := condition(s, find)
	if result.warning != "" && w.Warn != nil {
		w.Warn(s.String() + ": " + result.warning)
	}
	return result
}

// wait is the state of one call of Wait.
type wait struct {
	Waiter
	condition Condition
	objects   []ObjectState
	informers *informerSet
	startedAt time.Time
	// stuckSince is when each current stuckKey was first seen. It uses the local clock, as the cluster's may differ.
	stuckSince map[stuckKey]time.Time
	// failedAt is when a failed object was first seen.
	failedAt   time.Time
	lastReport string
	reportedAt time.Time
}

// loop evaluates the objects in rounds. A round starts when a watched object changes or a timer is due.
func (w *wait) loop(ctx context.Context) error {
	for {
		nextRound := time.Now().Add(minRoundInterval)
		r := w.evaluate(ctx)
		if len(r.pending) == 0 {
			return nil
		}
		nextCheck, err := w.decide(r)
		if err != nil {
			return err
		}
		nextReport, err := w.report(r)
		if err != nil {
			return err
		}
		select {
		case <-w.informers.changed:
			retry.Sleep(ctx, time.Until(nextRound))
		case <-time.After(min(nextCheck, nextReport)):
		case <-ctx.Done():
			return r.contextError(ctx.Err())
		}
	}
}

// evaluate updates each object from its informer, and applies the condition.
func (w *wait) evaluate(ctx context.Context) round {
	withDetails := time.Since(w.startedAt) >= detailsDelay || !w.failedAt.IsZero()
	r := round{detailsRequested: withDetails, detailsSynced: withDetails}
	find := FindNothing
	if withDetails {
		find = func(q kube.Query) []*kube.Object {
			snapshot := w.informers.snapshot(ctx, q)
			if !snapshot.Synced && snapshot.Err == nil {
				r.detailsSynced = false
			}
			return snapshot.Objects
		}
	}
	for i := range w.objects {
		object := &w.objects[i]
		snapshot := w.informers.snapshot(ctx, object.Query())
		object.update(snapshot)
		result := w.check(w.condition, *object, find)
		if result.Ready() {
			continue
		}
		r.pending = append(r.pending, pendingObject{object, result})
		if r.listErr == nil {
			r.listErr = snapshot.Err
		}
	}
	w.informers.stopUnused()
	return r
}

// update sets the state from a snapshot of the object's own query.
func (s *ObjectState) update(snapshot kube.Snapshot) {
	switch {
	case apierrors.IsNotFound(snapshot.Err) && s.Object.GetDeletionTimestamp() != nil:
		// The object's CRD has gone too.
		s.Gone = true
	case !snapshot.Synced:
		// Keep the last known state.
	case len(snapshot.Objects) == 0:
		s.Object, s.Gone = cmp.Or(snapshot.LastDeleted, s.Object), true
		s.deletionSeen = snapshot.LastDeleted != nil
	case s.Object.GetDeletionTimestamp() != nil && snapshot.Objects[0].GetUID() != s.Object.GetUID():
		// The object was being deleted, and another object has taken its name.
		s.Gone = true
	default:
		s.Object, s.Gone = snapshot.Objects[0], false
	}
}

// decide returns an error if the wait has failed. Otherwise it returns how long the wait may sleep if no object changes.
func (w *wait) decide(r round) (time.Duration, error) {
	now := time.Now()
	// Rejected credentials do not end the wait, because the kubeconfig may be replaced meanwhile.
	if kube.IsRefusal(r.listErr) && !kdu.Is(r.listErr, kdu.CredentialsRejected) {
		return 0, fmt.Errorf("wait for %s: %w", r.pending[0].object.Ref, r.listErr)
	}
	if i := slices.IndexFunc(r.pending, func(p pendingObject) bool { return p.Health == kdumgrv1.Health_HEALTH_FAILED }); i >= 0 {
		return w.decideFailed(r, r.pending[i], now)
	}
	sleep, err := w.decideStuck(r, now)
	if err != nil {
		return 0, err
	}
	if !r.detailsRequested {
		sleep = min(sleep, detailsDelay-now.Sub(w.startedAt))
	}
	return sleep, nil
}

// decideFailed fails the wait for a failed object, as soon as the pods and events that explain the failure are listed.
func (w *wait) decideFailed(r round, failed pendingObject, now time.Time) (time.Duration, error) {
	if w.failedAt.IsZero() {
		// The next round starts at once, and looks up the details.
		w.failedAt = now
		return 0, nil
	}
	if left := detailsTimeout - now.Sub(w.failedAt); !r.detailsSynced && left > 0 {
		return left, nil
	}
	return 0, r.errorf(kdu.ObjectFailed, "%s failed: %s: %s", failed.object.Ref, failed.Reason, failed.Message)
}

// decideStuck fails the wait if a pod has been stuck for StuckAfter. Otherwise it returns the time until one could be.
func (w *wait) decideStuck(r round, now time.Time) (time.Duration, error) {
	sleep := maxSleep
	stuckSince := map[stuckKey]time.Time{}
	var stuck []pendingObject
	for _, p := range r.pending {
		var longest time.Duration
		for _, key := range p.stuckKeys {
			stuckSince[key] = cmp.Or(w.stuckSince[key], now)
			longest = max(longest, now.Sub(stuckSince[key]))
		}
		// While a list fails, the pod may have recovered unseen.
		if len(p.stuckKeys) == 0 || w.StuckAfter == 0 || r.listErr != nil {
			continue
		}
		if longest >= w.StuckAfter {
			stuck = append(stuck, p)
		}
		sleep = min(sleep, w.StuckAfter-longest)
	}
	w.stuckSince = stuckSince
	if len(stuck) > 0 {
		return 0, r.errorf(kdu.Stuck, "stuck for %s: %s", w.StuckAfter, describePending(stuck))
	}
	return sleep, nil
}

// report calls Report if the progress message has changed. If the last report is too recent, it returns when to try again.
func (w *wait) report(r round) (time.Duration, error) {
	message := "waiting for " + describePending(r.pending)
	if !r.detailsSynced || message == w.lastReport {
		return maxSleep, nil
	}
	if left := reportInterval - time.Since(w.reportedAt); left > 0 {
		return left, nil
	}
	w.lastReport, w.reportedAt = message, time.Now()
	return maxSleep, w.Report(message, r.resources()...)
}
