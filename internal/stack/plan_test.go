package stack

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func TestPlanMayChangeAServiceIfItNamesItOrIsUnknown(t *testing.T) {
	planned := &kdumgrv1.StackApp{Outcome: upgraded, Changes: []*kdumgrv1.Change{
		{Kind: "Service", Name: "amf"}, {Kind: "ConfigMap", Name: "smf"},
	}}
	require.True(t, mayChangeService(planned, "amf"))
	require.True(t, mayChangeService(planned, ""), "a layer that names no Service takes the app's only Service")
	require.False(t, mayChangeService(planned, "smf"))
	require.False(t, mayChangeService(&kdumgrv1.StackApp{Outcome: unchanged}, ""))
	require.True(t, mayChangeService(&kdumgrv1.StackApp{Outcome: pending}, "smf"))
}

func TestPlanTakesTheLiveAddressOrAPlaceholder(t *testing.T) {
	core := &kdumgrv1.StackApp{Outcome: upgraded, Changes: []*kdumgrv1.Change{
		{Kind: "Service", Name: "changed", Action: kdumgrv1.ChangeAction_CHANGE_ACTION_UPDATE},
		{Kind: "Service", Name: "added", Action: kdumgrv1.ChangeAction_CHANGE_ACTION_CREATE},
		{Kind: "Service", Name: "dropped", Action: kdumgrv1.ChangeAction_CHANGE_ACTION_DELETE},
	}}
	live := []*kdumgrv1.Service{{Name: "same", ClusterIp: "10.0.0.1"}, {Name: "changed", ClusterIp: "10.0.0.2"}, {Name: "dropped"}}
	for name, test := range map[string]struct {
		service, port, want, message string
		warnings                     int
		standIns                     []string
	}{
		"unchanged Service": {service: "same", want: `"10.0.0.1"`},
		"changed Service":   {service: "changed", want: `"10.0.0.2"`, warnings: 1},
		"new Service":       {service: "added", want: `"192.0.2.1"`, warnings: 1, standIns: []string{"amf"}},
		"new port":          {service: "changed", port: "ngap", want: "65535", warnings: 1, standIns: []string{"amf"}},
		"wrong name":        {service: "amf-n2", message: `app "core" has no Service "amf-n2". Its Services are: added, changed, same`},
		"wrong port":        {service: "same", port: "ngap", message: `has no port "ngap"`},
	} {
		t.Run(name, func(t *testing.T) {
			app := &kdumgrv1.StackApp{}
			got, err := planAddress(app, core, &kdumgrv1.FromApp{Key: "amf", App: "core", Service: test.service, Port: test.port}, live)
			if test.message != "" {
				require.ErrorContains(t, err, test.message)
				require.True(t, kdu.Is(err, kdu.AddressNotFound))
				return
			}
			require.NoError(t, err)
			require.Equal(t, test.want, got)
			require.Len(t, app.GetWarnings(), test.warnings)
			require.Equal(t, test.standIns, app.GetStandIns())
		})
	}
}
