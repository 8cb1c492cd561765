package status

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kdumgr/kdumgr/internal/connector/health"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestWorstProblemsDecideTheCondition(t *testing.T) {
	with := func(name string, outlook health.Outlook) problem {
		return problem{resource: &kdumgrv1.Resource{Kind: "Pod", Name: name, Reason: "Why", Message: "a value"}, outlook: outlook}
	}
	forbidden := with("hidden", health.UnderWay)
	forbidden.unreadable = true
	for want, found := range map[string][]problem{
		"CONDITION_HEALTHY  false false":                                {},
		"CONDITION_PROGRESSING Pod new (Why) false false":               {with("new", health.UnderWay)},
		"CONDITION_UNKNOWN Pod hidden (Why) false false":                {with("new", health.UnderWay), forbidden},
		"CONDITION_DEGRADED Pod blip (Why) true true":                   {forbidden, with("blip", health.Unexplained)},
		"CONDITION_DEGRADED Pod gone (Why), Pod blip (Why) false false": {with("blip", health.Unexplained), with("gone", health.Lost)},
	} {
		var o Observation
		conclude(&o, found, time.Minute)
		assert.Equal(t, want, fmt.Sprintf("%s %s %t %t", o.Condition, o.Summary, o.Uncertain, o.MayBeStarting))
	}
}
