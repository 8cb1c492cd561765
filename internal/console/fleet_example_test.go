package console

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestManifestsAreComparedObjectByObject(t *testing.T) {
	before := splitManifest(`---
# Source: nf/templates/a.yaml
{kind: ConfigMap, metadata: {name: kept}, data: {b: "2", a: "1"}}
---
{kind: ConfigMap, metadata: {name: edited}, spec: {id: 9007199254740993}}
---
{kind: Service, metadata: {name: gone}}
---
# An empty template
---
{kind: Secret, data: one
`)
	after := splitManifest(`---
{kind: Job, metadata: {name: new}}
---
{kind: ConfigMap, metadata: {name: edited}, spec: {id: 9007199254740992}}
---
kind: ConfigMap
metadata: {name: kept}
data: {a: "1", b: "2"}
---
{kind: Secret, data: two
`)
	var summary []string
	changes := compareManifests(before, after)
	for _, change := range changes {
		summary = append(summary, wordOf(change.GetAction())+" "+change.GetKind()+"/"+change.GetName())
	}
	require.Equal(t, []string{"update ConfigMap/edited", "create Job/new", "update Other objects/", "delete Service/gone"}, summary)
	require.Contains(t, changes[0].GetDiff(), "-  id: 9007199254740993\n+  id: 9007199254740992\n")
}
