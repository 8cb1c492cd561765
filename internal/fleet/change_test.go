package fleet

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/fleet/rollout"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestOutcomeTellsAnOfflineSiteFromOneThatDroppedOrFailed(t *testing.T) {
	for name, test := range map[string]struct {
		reason           kdu.Reason
		wrote, unsettled bool
		want             rollout.Result
	}{
		"success":                            {wrote: true, want: rollout.Succeeded},
		"no answer before the first write":   {reason: kdu.ClusterUnreachable, want: rollout.Offline},
		"no login before the first write":    {reason: kdu.CredentialsRejected, want: rollout.Offline},
		"no answer after the first write":    {reason: kdu.ClusterUnreachable, wrote: true, want: rollout.Dropped},
		"a failure that could not be undone": {reason: kdu.ObjectFailed, unsettled: true, want: rollout.Dropped},
		"a failure that was undone":          {reason: kdu.ObjectFailed, wrote: true, want: rollout.Failed},
		"a chart that does not render":       {reason: kdu.TemplateError, want: rollout.Failed},
		"a fault of the server":              {reason: kdu.Internal, unsettled: true, want: rollout.Failed},
		"a busy instance":                    {reason: kdu.Busy, want: rollout.NotStarted},
	} {
		t.Run(name, func(t *testing.T) {
			record := &recordv1.Operation{Wrote: test.wrote, Unsettled: test.unsettled, Operation: &kdumgrv1.Operation{}}
			if test.reason != "" {
				record.Operation.Error = kdu.Errorf(test.reason, "the cause").Proto()
			}
			require.Equal(t, test.want, outcomeOf(record, nil).Result)
		})
	}
}

func TestChangeThatIsRefusedSpendsNoFailureBudget(t *testing.T) {
	require.Equal(t, rollout.Offline, outcomeOf(nil, kdu.Errorf(kdu.KubeconfigNotFound, "the cause")).Result)
	require.Equal(t, rollout.Outcome{Result: rollout.NotStarted, Message: "the cause"}, outcomeOf(nil, kdu.Errorf(kdu.MemoryFull, "the cause")))
}

func TestOutcomeSaysThatAnErrorsRevisionsAreHelms(t *testing.T) {
	failure := kdu.Errorf(kdu.ObjectFailed, "undone: revision 5 has the content of revision 3").Proto()
	outcome := outcomeOf(&recordv1.Operation{Operation: &kdumgrv1.Operation{Error: failure}}, nil)
	require.Equal(t, "undone: Helm revision 5 has the content of Helm revision 3", outcome.Message)
}
