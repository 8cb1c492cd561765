package console

import (
	"cmp"
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// tone is the CSS class that gives a state its colour.
type tone string

const (
	good tone = "good"
	warn tone = "warn"
	bad  tone = "bad"
	busy tone = "busy"
	idle tone = "idle"
)

// badge shows a state by a symbol and a word as well as by a colour.
type badge struct {
	Tone         tone
	Symbol, Word string
}

func (b badge) saying(word string) badge {
	b.Word = word
	return b
}

var (
	okBadge        = badge{good, "✓", ""}
	failedBadge    = badge{bad, "✕", ""}
	degradedBadge  = badge{bad, "!", ""}
	offlineBadge   = badge{warn, "⊘", ""}
	runningBadge   = badge{busy, "↻", ""}
	waitingBadge   = badge{idle, "○", ""}
	approvalBadge  = badge{warn, "◆", ""}
	pausedBadge    = badge{warn, "‖", ""}
	unknownBadge   = badge{idle, "?", ""}
	neutralBadge   = badge{idle, "–", ""}
	driftedBadge   = badge{warn, "≠", "drifted"}
	uncheckedBadge = unknownBadge.saying("not checked")
)

// stateBadges has the states that are not neutral.
var stateBadges = map[protoreflect.Enum]badge{
	kdumgrv1.Condition_CONDITION_HEALTHY:     okBadge,
	kdumgrv1.Condition_CONDITION_PROGRESSING: runningBadge,
	kdumgrv1.Condition_CONDITION_DEGRADED:    degradedBadge,
	kdumgrv1.Condition_CONDITION_MISSING:     failedBadge,
	kdumgrv1.Condition_CONDITION_UNKNOWN:     unknownBadge,

	kdumgrv1.ConnectionState_CONNECTION_STATE_UNSPECIFIED:  uncheckedBadge,
	kdumgrv1.ConnectionState_CONNECTION_STATE_ONLINE:       okBadge,
	kdumgrv1.ConnectionState_CONNECTION_STATE_OFFLINE:      offlineBadge,
	kdumgrv1.ConnectionState_CONNECTION_STATE_UNAUTHORIZED: failedBadge,

	kdumgrv1.InstanceState_INSTANCE_STATE_DEPLOYED:         okBadge,
	kdumgrv1.InstanceState_INSTANCE_STATE_FAILED:           failedBadge,
	kdumgrv1.InstanceState_INSTANCE_STATE_PENDING_INSTALL:  runningBadge,
	kdumgrv1.InstanceState_INSTANCE_STATE_PENDING_UPGRADE:  runningBadge,
	kdumgrv1.InstanceState_INSTANCE_STATE_PENDING_ROLLBACK: runningBadge,
	kdumgrv1.InstanceState_INSTANCE_STATE_UNINSTALLING:     runningBadge,

	kdumgrv1.Health_HEALTH_READY:       okBadge,
	kdumgrv1.Health_HEALTH_PROGRESSING: {warn, "○", "not ready"},
	kdumgrv1.Health_HEALTH_FAILED:      failedBadge,
	kdumgrv1.Health_HEALTH_MISSING:     failedBadge,
	kdumgrv1.Health_HEALTH_TERMINATING: runningBadge,
	kdumgrv1.Health_HEALTH_UNKNOWN:     unknownBadge,

	kdumgrv1.OperationState_OPERATION_STATE_PENDING:   waitingBadge,
	kdumgrv1.OperationState_OPERATION_STATE_RUNNING:   runningBadge,
	kdumgrv1.OperationState_OPERATION_STATE_SUCCEEDED: okBadge,
	kdumgrv1.OperationState_OPERATION_STATE_FAILED:    failedBadge,

	kdumgrv1.AppOutcome_APP_OUTCOME_PENDING:   waitingBadge,
	kdumgrv1.AppOutcome_APP_OUTCOME_RUNNING:   runningBadge,
	kdumgrv1.AppOutcome_APP_OUTCOME_INSTALLED: okBadge,
	kdumgrv1.AppOutcome_APP_OUTCOME_UPGRADED:  okBadge,
	kdumgrv1.AppOutcome_APP_OUTCOME_UNCHANGED: okBadge,
	kdumgrv1.AppOutcome_APP_OUTCOME_REMOVED:   okBadge,
	kdumgrv1.AppOutcome_APP_OUTCOME_FAILED:    failedBadge,

	kdumgrv1.FleetState_FLEET_STATE_ROLLING_OUT:       runningBadge,
	kdumgrv1.FleetState_FLEET_STATE_AWAITING_APPROVAL: approvalBadge,
	kdumgrv1.FleetState_FLEET_STATE_PAUSED:            pausedBadge,
	kdumgrv1.FleetState_FLEET_STATE_HALTED:            failedBadge,
	kdumgrv1.FleetState_FLEET_STATE_COMPLETE:          okBadge,
	kdumgrv1.FleetState_FLEET_STATE_DELETING:          runningBadge,

	kdumgrv1.WaveState_WAVE_STATE_WAITING:           waitingBadge,
	kdumgrv1.WaveState_WAVE_STATE_AWAITING_APPROVAL: approvalBadge,
	kdumgrv1.WaveState_WAVE_STATE_RUNNING:           runningBadge,
	kdumgrv1.WaveState_WAVE_STATE_SUCCEEDED:         okBadge,

	kdumgrv1.SiteState_SITE_STATE_WAITING:  waitingBadge,
	kdumgrv1.SiteState_SITE_STATE_UPDATING: runningBadge,
	kdumgrv1.SiteState_SITE_STATE_CURRENT:  okBadge,
	kdumgrv1.SiteState_SITE_STATE_OFFLINE:  offlineBadge,
	kdumgrv1.SiteState_SITE_STATE_FAILED:   failedBadge,
	kdumgrv1.SiteState_SITE_STATE_HELD:     pausedBadge,

	kdumgrv1.RolloutOutcome_ROLLOUT_OUTCOME_IN_PROGRESS: runningBadge,
	kdumgrv1.RolloutOutcome_ROLLOUT_OUTCOME_COMPLETE:    okBadge,
	kdumgrv1.RolloutOutcome_ROLLOUT_OUTCOME_HALTED:      failedBadge,

	kdumgrv1.ChangeAction_CHANGE_ACTION_CREATE: {good, "+", ""},
	kdumgrv1.ChangeAction_CHANGE_ACTION_UPDATE: {busy, "~", ""},
	kdumgrv1.ChangeAction_CHANGE_ACTION_DELETE: {bad, "−", ""},
}

func badgeOf(state protoreflect.Enum) badge {
	b := cmp.Or(stateBadges[state], neutralBadge)
	return b.saying(cmp.Or(b.Word, wordOf(state)))
}

// eventBadges has the last part of each event's type that is not neutral.
var eventBadges = map[string]badge{
	"succeeded": okBadge, "healthy": okBadge, "online": okBadge, "wave_succeeded": okBadge, "completed": okBadge, "approved": okBadge,
	"failed": failedBadge, "missing": failedBadge, "halted": failedBadge, "degraded": degradedBadge,
	"drifted": driftedBadge, "changed": driftedBadge, "offline": offlineBadge, "credentials_expiring": {warn, "!", ""},
	"started": runningBadge, "resumed": runningBadge, "awaiting_approval": approvalBadge, "paused": pausedBadge,
}

func eventBadge(eventType string) badge {
	_, what, _ := strings.Cut(eventType, ".")
	return cmp.Or(eventBadges[what], neutralBadge).saying(eventType)
}

func isBroken(observed *kdumgrv1.Observed) bool {
	return observed.GetCondition() == kdumgrv1.Condition_CONDITION_DEGRADED || observed.GetCondition() == kdumgrv1.Condition_CONDITION_MISSING
}

// observedBadge sums an instance up in one badge.
func observedBadge(observed *kdumgrv1.Observed) badge {
	if observed.GetDrifted() && observed.GetCondition() == kdumgrv1.Condition_CONDITION_HEALTHY {
		return driftedBadge
	}
	return badgeOf(observed.GetCondition())
}

// podBadge gives a container's reason, such as CrashLoopBackOff, in place of the pod's phase, as kubectl does.
func podBadge(pod *kdumgrv1.Pod) badge {
	if pod.GetReady() || pod.GetPhase() == "Succeeded" {
		return okBadge.saying(pod.GetPhase())
	}
	for _, container := range pod.GetContainers() {
		switch reason := container.GetReason(); reason {
		case "", "Completed", "PodInitializing":
		case "ContainerCreating":
			return runningBadge.saying(reason)
		default:
			return degradedBadge.saying(reason)
		}
	}
	if pod.GetPhase() == "Failed" {
		return failedBadge.saying(pod.GetPhase())
	}
	return runningBadge.saying(pod.GetPhase() + ", not ready")
}

func testBadge(passed bool) badge {
	if passed {
		return okBadge.saying("passed")
	}
	return failedBadge.saying("failed")
}

func changeBadge(change *kdumgrv1.Change) badge {
	if change.GetRecreate() {
		return degradedBadge.saying("delete and create")
	}
	return badgeOf(change.GetAction())
}

func siteCounts(counts map[string]int32) []badge      { return countBadges[kdumgrv1.SiteState](counts) }
func conditionCounts(counts map[string]int32) []badge { return countBadges[kdumgrv1.Condition](counts) }

// countBadges turns counts by the names of an enum's values into badges such as "2 waiting".
func countBadges[E apiEnum](counts map[string]int32) (badges []badge) {
	for _, state := range valuesOf[E]() {
		if n := counts[state.String()]; n > 0 {
			badges = append(badges, badgeOf(state).saying(fmt.Sprint(n, " ", wordOf(state))))
		}
	}
	return badges
}
