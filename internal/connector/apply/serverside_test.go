package apply

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// managedFields returns the metadata of a live object that testOwner owns. Each entry is a manager, an operation and its fields.
func managedFields(entries ...[3]string) string {
	var text strings.Builder
	text.WriteString("metadata:\n  labels: {app.kubernetes.io/managed-by: Helm}\n" +
		"  annotations: {meta.helm.sh/release-name: core, meta.helm.sh/release-namespace: edge}\n  managedFields:\n")
	for _, entry := range entries {
		fmt.Fprintf(&text, "  - {apiVersion: v1, manager: %s, operation: %s, fieldsV1: {%s}}\n", entry[0], entry[1], entry[2])
	}
	return text.String()
}

func applied(set string) [3]string { return [3]string{"helm", "Apply", set} }
func patched(set string) [3]string { return [3]string{"helm", "Update", set} }
func edited(set string) [3]string  { return [3]string{"editor", "Update", set} }

const (
	keyA     = `"f:data": {"f:a": {}}`
	keyB     = `"f:data": {"f:b": {}}`
	bothKeys = `"f:data": {"f:a": {}, "f:b": {}}`
	tcpPort  = `'k:{"port":53,"protocol":"TCP"}': {".": {}, "f:name": {}}`
	udpPort  = `'k:{"port":53,"protocol":"UDP"}': {".": {}, "f:name": {}}`
	twoPorts = "spec: {ports: [{name: a, port: 53}, {name: b, port: 53, protocol: UDP}]}"
)

func ports(set string) string { return `"f:spec": {"f:ports": {` + set + `}}` }

func TestCanApplyAndConflicts(t *testing.T) {
	const twoKeys = "data: {a: x, b: x}"
	for _, c := range []struct {
		name, kind, live, desired string
		entries                   [][3]string
		canApply                  bool
		conflicts                 []string
	}{
		{"changed value", configMap, twoKeys, "data: {a: z, b: x}", [][3]string{applied(bothKeys)}, true, nil},
		{"dropped key", configMap, twoKeys, "data: {a: x}", [][3]string{applied(bothKeys)}, true, nil},
		{"dropped key that nobody manages", configMap, twoKeys, "data: {a: x}", [][3]string{applied(keyA)}, false, nil},
		{"dropped key that another shares", configMap, twoKeys, "data: {a: x}", [][3]string{applied(bothKeys), edited(keyB)}, false, nil},
		{"emptied map", configMap, twoKeys, "data: {}", [][3]string{applied(bothKeys)}, false, nil},
		{"patched field", configMap, twoKeys, "data: {a: z, b: x}", [][3]string{applied(keyB), patched(keyA)}, false, nil},
		{"no entries", configMap, twoKeys, "data: {a: z, b: x}", nil, false, nil},
		{"edited value", configMap, twoKeys, "data: {a: z, b: x}", [][3]string{applied(keyB), edited(keyA)}, true,
			[]string{`.data.a (manager "editor")`}},
		{"shared value that stays", configMap, twoKeys, "data: {a: z, b: x}", [][3]string{applied(bothKeys), edited(keyB)}, true, nil},
		{"dropped port", service, twoPorts, "spec: {ports: [{name: a, port: 53}]}", [][3]string{applied(ports(tcpPort + ", " + udpPort))}, true, nil},
		{"edited port", service, twoPorts, "spec: {ports: [{name: z, port: 53}, {name: b, port: 53, protocol: UDP}]}",
			[][3]string{applied(ports(udpPort)), edited(ports(tcpPort))}, true,
			[]string{`.spec.ports[port=53,protocol="TCP"].name (manager "editor")`}},
	} {
		t.Run(c.name, func(t *testing.T) {
			item := newItem(t, c.kind+c.desired, c.kind+managedFields(c.entries...)+c.live)
			item.Originals = append(item.Originals, parseObject(t, c.kind+c.live))
			applier := &Applier{Owner: testOwner, Method: ServerSide}
			change := applier.patchFor(item)
			require.NotEmpty(t, change)
			require.Equal(t, c.canApply, applier.canApply(item, change))
			require.Equal(t, c.conflicts, item.conflicts(item.Live, change.appliedTo(item.Live.Object)))
		})
	}
}

func TestWithoutPatchedFields(t *testing.T) {
	for policy, want := range map[patchedFieldsPolicy]string{transferPatched: ".data.a\n.data.b", releasePatched: ".data.a"} {
		live := parseObject(t, configMap+managedFields(applied(keyA), patched(keyB), edited(keyB))+"data: {a: x, b: x}")
		require.False(t, isFullyApplied(live))
		change, err := withoutPatchedFields(live, policy)
		require.NoError(t, err)

		live.Object = change.appliedTo(live.Object)
		require.True(t, isFullyApplied(live))
		require.Equal(t, want, managedBy(live, managerEntry.isApplied).String())
		require.Equal(t, ".data.b", managedBy(live, managerEntry.isForeign).String())
	}
}
