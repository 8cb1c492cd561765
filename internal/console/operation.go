package console

import (
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// firstEventTimeout ends the wait for an operation that has no event yet, of which WatchOperation sends nothing.
const firstEventTimeout = 2 * time.Second

// actionPaths has the path, below an instance's, of the action that starts each kind of operation.
var actionPaths = map[kdumgrv1.OperationKind]string{
	kdumgrv1.OperationKind_OPERATION_KIND_ROLLBACK: "/rollback",
	kdumgrv1.OperationKind_OPERATION_KIND_SCALE:    "/scale",
	kdumgrv1.OperationKind_OPERATION_KIND_HEAL:     "/heal",
	kdumgrv1.OperationKind_OPERATION_KIND_TEST:     "/test",
}

type operationView struct {
	Operation   *kdumgrv1.Operation
	InstanceURL string
	Actions     []link
	Events      []*kdumgrv1.OperationEvent
	Awaited     []*kdumgrv1.Resource
}

// operationTitle returns a title such as "Upgrade core/nrf".
func operationTitle(op *kdumgrv1.Operation) string {
	kind, subject := wordOf(op.GetKind()), op.GetName()
	if kind == "" {
		kind = "operation on"
	}
	if subject == "" {
		subject = op.GetClusterId()
	} else if op.GetNamespace() != "" {
		subject = op.GetNamespace() + "/" + subject
	}
	return strings.ToUpper(kind[:1]) + kind[1:] + " " + subject
}

func isOnStack(op *kdumgrv1.Operation) bool {
	return op.GetKind() == kdumgrv1.OperationKind_OPERATION_KIND_APPLY_STACK || op.GetKind() == kdumgrv1.OperationKind_OPERATION_KIND_DELETE_STACK
}

func isOnInstance(op *kdumgrv1.Operation) bool {
	return !isOnStack(op) && op.GetNamespace() != "" && op.GetName() != ""
}

func (r *request) operation() (*kdumgrv1.Operation, error) {
	resp, err := r.API.GetOperation(r.Context(), &kdumgrv1.GetOperationRequest{OperationId: r.PathValue("id")})
	return resp.GetOperation(), err
}

func operationPage(r *request) (page, error) {
	op, err := r.operation()
	if err != nil {
		return page{}, err
	}
	view := &operationView{Operation: op}
	if op.GetState() != kdumgrv1.OperationState_OPERATION_STATE_PENDING {
		if err := view.readEvents(r); err != nil {
			return page{}, err
		}
	}
	op = view.Operation
	if isOnInstance(op) {
		view.InstanceURL = instanceURL(op)
	}
	p := page{template: "operation", Title: operationTitle(op), Content: view}
	if op.GetEndTime() != nil {
		// The API finds that a plan is stale only once it has accepted the operation.
		action := actionPaths[op.GetKind()]
		if action != "" && op.GetError().GetReason() == revisionMismatch && r.Rights.May(operator, op.GetClusterId()) {
			view.Actions = []link{{Text: "Make a new plan", URL: view.InstanceURL + action}}
		}
		return p, nil
	}
	p.Refresh = refreshProgress
	if len(view.Events) > 0 {
		view.Awaited = view.Events[len(view.Events)-1].GetAwaited()
	}
	if !op.GetCancelRequested() && r.requireRoleToCancel(op) == nil {
		view.Actions = []link{{Text: "Cancel", URL: operationURL(op.GetId()) + "/cancel"}}
	}
	return p, nil
}

// readEvents reads the events so far. Only the last of them comes with the operation.
func (v *operationView) readEvents(r *request) error {
	timeout := pageTimeout
	if v.Operation.GetEndTime() == nil {
		timeout = firstEventTimeout
		// A live update runs in the background, so it can wait longer. If it gave up on a busy server, the page would lose its progress.
		if r.Header.Get(refreshHeader) != "" {
			timeout = clusterRefreshTimeout
		}
	}
	r, cancel := r.withTimeout(timeout)
	defer cancel()
	stream, err := r.API.WatchOperation(r.Context(), &kdumgrv1.WatchOperationRequest{OperationId: v.Operation.GetId()})
	for err == nil {
		var resp *kdumgrv1.WatchOperationResponse
		resp, err = stream.Recv()
		if resp.GetEvent() != nil {
			v.Events = append(v.Events, resp.GetEvent())
		}
		if resp.GetOperation() != nil {
			v.Operation = resp.GetOperation()
			return nil
		}
	}
	if errors.Is(err, io.EOF) || status.Code(err) == codes.DeadlineExceeded && v.Operation.GetEndTime() == nil {
		return nil
	}
	return err
}

// undoEffects says what the undo of each kind of operation does. The other kinds have no undo.
var undoEffects = map[kdumgrv1.OperationKind]string{
	kdumgrv1.OperationKind_OPERATION_KIND_INSTALL:  "What it has installed is uninstalled. CRDs, the namespace and bound volume claims stay.",
	kdumgrv1.OperationKind_OPERATION_KIND_UPGRADE:  "If it has changed any object, the release goes back to its last deployed revision.",
	kdumgrv1.OperationKind_OPERATION_KIND_SCALE:    "If it has changed any object, the release goes back to its last deployed revision.",
	kdumgrv1.OperationKind_OPERATION_KIND_ROLLBACK: "If it has changed any object, the release goes back to its last deployed revision.",
}

// requireRoleToCancel requires the role that starting the operation has needed. An operation without a name registers or resets a cluster.
func (r *request) requireRoleToCancel(op *kdumgrv1.Operation) error {
	if op.GetName() == "" {
		return r.requireRole(admin, op.GetClusterId())
	}
	clusters := []string{op.GetClusterId()}
	if isOnStack(op) {
		resp, err := r.API.GetStack(r.Context(), &kdumgrv1.GetStackRequest{ClusterId: op.GetClusterId(), Name: op.GetName()})
		// An operation that has not begun may have no stack yet.
		if err != nil && status.Code(err) != codes.NotFound {
			return err
		}
		for _, app := range resp.GetStack().GetApps() {
			clusters = append(clusters, app.GetClusterId())
		}
	}
	slices.Sort(clusters)
	return r.requireRole(operator, slices.Compact(clusters)...)
}

func planCancel(r *request, p *plan) error {
	op, err := r.operation()
	if err != nil {
		return err
	}
	if err := r.requireRoleToCancel(op); err != nil {
		return err
	}
	p.Back.Text = operationTitle(op)
	p.Title = "Cancel: " + p.Back.Text
	if op.GetEndTime() != nil {
		p.say("Nothing: the operation has ended.")
		return nil
	}
	p.say("The operation, which %s has requested on %s, stops. Cancelling has no effect once it has nothing left to do, or is being undone.",
		op.GetCaller(), op.GetClusterId())
	switch effect, hasUndo := undoEffects[op.GetKind()]; {
	case !hasUndo && !isOnInstance(op):
		p.say("It starts no further change, and cancels those that are running. The changes that have ended stay.")
	case !hasUndo:
		p.say("What it has changed so far stays.")
	case p.options.choice("undo", "Its changes so far", option{"", "undo them"}, option{"no", "leave them in place"}) == "":
		p.say("%s If its caller has asked to keep a failed change, nothing is undone.", effect)
	default:
		p.say("What it has changed so far stays, and its revision is marked as failed.")
	}
	if op.GetFleet() != "" {
		p.Warnings = append(p.Warnings, "The fleet "+op.GetFleet()+" has started this operation. To keep its rollout away from the site, hold the site.")
	}
	p.Button = "Cancel the operation"
	return p.options.err
}

// cancelOperation needs no request id, because a second cancel has no effect.
func cancelOperation(r *request, c confirmed) (string, error) {
	return followOperation(r.API.CancelOperation(r.Context(),
		&kdumgrv1.CancelOperationRequest{OperationId: r.PathValue("id"), SkipUndo: c.text("undo", "", "") == "no"}))
}
