package monitor

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/connector"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Observations of revision 1, by the letters that the tests use for them.
var observations = map[rune]connector.Observation{
	'h': {Condition: healthy, DriftKnown: true},
	'c': {Condition: healthy, DriftKnown: true, MayCrashAgain: true},
	'e': {Condition: healthy, DriftKnown: true, Drift: "ConfigMap config"},
	'p': {Condition: progressing},
	'd': {Condition: degraded, DriftKnown: true},
	'b': {Condition: degraded, DriftKnown: true, Uncertain: true},
	's': {Condition: degraded, DriftKnown: true, MayBeStarting: true},
	'z': {Condition: degraded, DriftKnown: true, Drift: "Deployment main", OnlyScaledToZero: true},
	'x': {Condition: degraded, DriftKnown: true, Drift: "Service main"},
	'u': {Condition: unknown},
	'm': {Condition: missing},
}

// play applies an observation for each letter, a minute apart. It returns the first letter of the condition after each, and the events.
func play(letters string, newDamping func(*damper, state) damping) (conditions string, events []string) {
	d, now := newDamper(time.Minute), time.Now()
	s := state{instance: &kdumgrv1.Instance{Name: "nf", Revision: 1, State: kdumgrv1.InstanceState_INSTANCE_STATE_DEPLOYED}}
	for _, letter := range letters {
		seen, confirm := observations[letter], newDamping(d, s)
		if seen.Condition != missing && seen.Condition != unknown {
			seen.Revision, seen.Newest = 1, connector.RevisionID{Number: 1, UID: "one"}
		}
		now = now.Add(time.Minute)
		confirm.now = now
		var added []*recordv1.Event
		s, added = s.next(seen, confirm)
		conditions += strings.TrimPrefix(s.instance.GetObserved().GetCondition().String(), "CONDITION_")[:1]
		for _, event := range added {
			events = append(events, strings.TrimPrefix(event.GetEvent().GetType(), "instance."))
		}
	}
	return conditions, events
}

func TestChecksDampChangesAndReportEachOnce(t *testing.T) {
	for name, c := range map[string]struct{ seen, conditions, events string }{
		"a fault needs two checks, and so does its end": {"hddhh", "HHDDH", "degraded healthy"},
		"flapping changes nothing":                      {"hdhdhdh", "HHHHHHH", ""},
		"a broken instance that flaps stays broken":     {"hddhdhd", "HHDDDDD", "degraded"},
		"a detour repeats no event":                     {"hddppduud", "HHDDPDDUD", "degraded"},
		"a rollout is no event":                         {"hpph", "HPPH", ""},
		"a first check is not yet an alarm":             {"dd", "PD", "degraded"},
		"pods may crash while they first start":         {"sssh", "PPPH", ""},
		"but not once they have been ready":             {"hss", "HHD", "degraded"},
		"a pod between two crashes has not recovered":   {"hddcchh", "HHDDDDH", "degraded healthy"},
		"an old crash is no alarm":                      {"hcc", "HHH", ""},
		"drift is reported once, and so is its end":     {"heeehh", "HHHHHH", "drifted healthy"},
		"drift that flaps is not reported":              {"heheh", "HHHHH", ""},
		"drift that is reported does not flap":          {"heehehe", "HHHHHHH", "drifted"},
		"a scale to 0 is one event":                     {"hzzzhh", "HHDDDH", "degraded healthy"},
		"drift that outlasts a fault is reported":       {"hzzeehh", "HHDDHHH", "degraded drifted healthy healthy"},
		"a deleted object ends with one event":          {"hxxhh", "HHDDH", "degraded drifted healthy"},
		"a missing release is not damped":               {"hmmh", "HMMH", "missing healthy"},
		"not being seen is no event":                    {"huhuuh", "HHHHUH", ""},
	} {
		conditions, events := play(c.seen, (*damper).forCheck)
		assert.Equal(t, c.conditions, conditions, name)
		assert.Equal(t, c.events, strings.Join(events, " "), name)
	}
}

func TestACallersLookCountsAtOnceUnlessItIsUncertain(t *testing.T) {
	for seen, want := range map[string]string{"hdh": "HDH", "hbh": "HHH", "hbb": "HHD", "huh": "HUH"} {
		conditions, _ := play(seen, (*damper).forCaller)
		assert.Equal(t, want, conditions, seen)
	}
}

// Whatever is seen, the events alone tell a subscriber whether the instance is in trouble.
func TestEventsAlternateAndEndHealthy(t *testing.T) {
	letters, random := slices.Sorted(maps.Keys(observations)), rand.New(rand.NewPCG(1, 1))
	for range 500 {
		var seen []rune
		for range 12 {
			seen = append(seen, slices.Repeat([]rune{letters[random.IntN(len(letters))]}, 1+random.IntN(2))...)
		}
		conditions, events := play(string(seen)+"hh", (*damper).forCheck)
		require.True(t, strings.HasSuffix(conditions, "H"), string(seen))
		require.Equal(t, strings.Contains(conditions, "D"), slices.Contains(events, "degraded"), string(seen))
		require.NotRegexp(t, "degraded degraded|missing missing|drifted drifted|^healthy", strings.Join(events, " "), string(seen))
		if len(events) > 0 {
			require.Equal(t, "healthy", events[len(events)-1], string(seen))
		}
	}
}

func TestAnotherToolsRevisionIsReportedOnce(t *testing.T) {
	d := newDamper(time.Minute)
	s := state{instance: &kdumgrv1.Instance{Name: "nf", Revision: 1}}
	see := func(number int32, uid, byOtherTool string) int {
		var events []*recordv1.Event
		seen := connector.Observation{Condition: healthy, Revision: number, Newest: connector.RevisionID{Number: number, UID: uid}, ByOtherTool: byOtherTool}
		s, events = s.next(seen, d.forCheck(s))
		return len(events)
	}
	require.Zero(t, see(1, "adopted", "revision 1"))
	require.Zero(t, see(2, "own", ""))
	require.Equal(t, 1, see(3, "helm", "revision 3"))
	require.Zero(t, see(3, "helm", "revision 3"))
	require.Equal(t, 1, see(1, "installed again", "revision 1"))
}
