package lifecycle

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/kdumgr/kdumgr/internal/connector"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
)

func changeWithJournal(journal *recordv1.Journal) *change {
	if journal.Change == nil {
		journal.Change = &recordv1.Pass{}
	}
	return &change{journal: journal, instanceRecord: &recordv1.Instance{}}
}

// afterRestart returns the journal as the next server reads it from the store.
func afterRestart(t *testing.T, journal *recordv1.Journal) *recordv1.Journal {
	t.Helper()
	text, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(journal)
	require.NoError(t, err)
	read := &recordv1.Journal{}
	require.NoError(t, protojson.Unmarshal(text, read))
	return read
}

func TestResultSurvivesARestart(t *testing.T) {
	result := connector.Result{
		Revision: connector.RevisionID{Number: 3, UID: "uid-3"}, Wrote: true,
		Changed: []string{"amf"}, PreExisting: []string{"config"}, LeftInPlace: []string{"Namespace core"},
	}
	first := changeWithJournal(&recordv1.Journal{})
	first.saveResult(first.forward(), result)

	next := changeWithJournal(afterRestart(t, first.journal))
	require.Equal(t, result, next.spec(next.forward()).Earlier)
}

func TestSpecIsBuiltFromAJournalInTheStoredFormat(t *testing.T) {
	journal := &recordv1.Journal{}
	require.NoError(t, protojson.Unmarshal([]byte(`{
		"change": {"phase": "PHASE_WAIT", "revision": 4, "secret_uid": "u4", "applied": true, "narrow": true, "heals": true,
			"skip_hooks": true, "restart": ["Deployment/amf"], "changed": ["amf"],
			"recipe": {"environment": true, "registry_credentials": [{"secret_name": "pull"}]}},
		"undo": {"revision": 5},
		"existed": ["config"], "leftovers": ["Namespace core"]}`), journal))
	c := changeWithJournal(journal)

	require.Equal(t, connector.Spec{
		PullSecrets: journal.GetChange().GetRecipe().GetRegistryCredentials(),
		StackInit:   true, SkipHooks: true, ChangedOnly: true, Heal: true, Restart: []string{"Deployment/amf"},
		Earlier: connector.Result{
			Revision: connector.RevisionID{Number: 4, UID: "u4"}, Wrote: true,
			Changed: []string{"amf"}, PreExisting: []string{"config"}, LeftInPlace: []string{"Namespace core"},
		},
	}, c.spec(c.forward()))

	undo, err := c.startUndo(&recordv1.Pass{Narrow: true})
	require.NoError(t, err)
	require.Equal(t, connector.Spec{
		IsUndo: true, DropsPullSecrets: true,
		Earlier: connector.Result{
			Revision: connector.RevisionID{Number: 5}, PreExisting: []string{"config"}, LeftInPlace: []string{"Namespace core"},
		},
	}, c.spec(undo), "a resumed undo keeps its own progress, and knows what the change found")
}

func TestHookLogReplacesARunAndSurvivesARestart(t *testing.T) {
	start := time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)
	log := hookLog{&recordv1.Journal{}}
	migration := connector.HookRun{Event: "pre-upgrade", Index: 0, StartTime: start}
	notice := connector.HookRun{Event: "post-upgrade", Index: 0, StartTime: start}
	log.Put(migration)
	log.Put(notice)
	migration.Created, migration.EndTime = true, start.Add(time.Minute)
	log.Put(migration)

	require.Equal(t, []connector.HookRun{migration, notice}, hookLog{afterRestart(t, log.journal)}.Runs())
	require.Nil(t, log.journal.GetHooks()[1].GetEndTime(), "a running hook has no end time")
}

func TestUninstallCountsAsHavingDeletedFromTheObjectsPhaseOn(t *testing.T) {
	for phase, deleted := range map[recordv1.Phase]bool{phaseBegin: false, phasePreHooks: false, phaseObjects: true, phaseEnd: true} {
		require.Equal(t, deleted, progress{Pass: &recordv1.Pass{Phase: phase}}.failedUninstall().DeletedObjects, phase)
	}
}

func TestPhaseNamesAreThoseOfTheMetrics(t *testing.T) {
	require.EqualValues(t, "pre_hooks", progress{Pass: &recordv1.Pass{Phase: phasePreHooks}}.phaseName())
	require.EqualValues(t, "undo", progress{Pass: &recordv1.Pass{Phase: phasePreHooks}, isUndo: true}.phaseName())
}
