package apply

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func TestCRDIsOutdatedIfItsSpecOrVersionsDiffer(t *testing.T) {
	const desired = `spec: {names: {kind: Widget}, versions: [{name: v1, schema: {a: x}}]}`
	for live, want := range map[string]bool{
		desired: false,
		`spec: {names: {kind: Widget, listKind: WidgetList}, conversion: {strategy: None}, versions: [{name: v1, schema: {a: x}}]}`: false,

		`spec: {names: {kind: Gadget}, versions: [{name: v1, schema: {a: x}}]}`:             true,
		`spec: {names: {kind: Widget}, versions: [{name: v1, schema: {}}]}`:                 true,
		`spec: {names: {kind: Widget}, versions: [{name: v1, schema: {a: x, b: x}}]}`:       true,
		`spec: {names: {kind: Widget}, versions: [{name: v1, schema: {a: x}}, {name: v2}]}`: true,
	} {
		require.Equal(t, want, newItem(t, crd+desired, crd+live).Outdated(), live)
	}
}

func TestCRDUpdateCheck(t *testing.T) {
	for _, c := range []struct {
		name, live string
		want       kdu.Reason
	}{
		{name: "no owner", live: "status: {storedVersions: [v2]}"},
		{name: "owned", live: ownedBy("core", "edge")},
		{name: "another release's", live: ownedBy("ran", "edge"), want: kdu.ObjectNotOwned},
		{name: "drops a stored version", live: "status: {storedVersions: [v1, v2]}", want: kdu.ObjectRefused},
	} {
		t.Run(c.name, func(t *testing.T) {
			err := (&Applier{Owner: testOwner}).CheckCRDUpdate(newItem(t, crd+"spec: {versions: [{name: v2}]}", crd+c.live))
			if c.want == "" {
				require.NoError(t, err)
				return
			}
			require.True(t, kdu.Is(err, c.want), "%v", err)
		})
	}
}

func TestUpdatedCRD(t *testing.T) {
	const webhook = `spec: {conversion: {strategy: Webhook, webhook: {caBundle: injected, path: /old}}}`
	for _, c := range []struct{ name, desired, live, want string }{
		{"spec is replaced and metadata merged",
			"metadata: {labels: {chart: new}}\nspec: {versions: [{name: v2}]}",
			"metadata: {resourceVersion: '7', labels: {chart: old, other: x}}\nspec: {versions: [{name: v1}], old: x}",
			"metadata: {resourceVersion: '7', labels: {chart: new, other: x}}\nspec: {versions: [{name: v2}]}"},
		{"an operator's conversion webhook stays", `spec: {}`, webhook, webhook},
		{"an injected CA bundle stays", `spec: {conversion: {strategy: Webhook, webhook: {path: /new}}}`, webhook,
			`spec: {conversion: {strategy: Webhook, webhook: {caBundle: injected, path: /new}}}`},
		{"the chart turns conversion off", `spec: {conversion: {strategy: None}}`, webhook, `spec: {conversion: {strategy: None}}`},
	} {
		t.Run(c.name, func(t *testing.T) {
			item := newItem(t, crd+c.desired, crd+c.live)
			require.Equal(t, parseObject(t, crd+c.want), updatedCRD(item))
			require.Equal(t, newItem(t, crd+c.desired, crd+c.live), item, "the item is not modified")
		})
	}
}
