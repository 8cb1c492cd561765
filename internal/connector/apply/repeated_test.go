package apply

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRepeatedKeys(t *testing.T) {
	for object, want := range map[string][]string{
		service + twoPorts: nil,
		service + "spec: {ports: [{port: 53}, {port: 53, protocol: TCP}]}":                   {`the list spec.ports repeats "53"`},
		pod + "spec: {containers: [{name: a, args: [x, x], env: [{value: a}, {value: b}]}]}": nil,
		pod + "spec: {containers: [{name: a}, {name: b, resources: {claims: [{name: gpu}, {name: gpu}]}}]}": {
			`the list spec.containers[1].resources.claims repeats "gpu"`,
		},
		widget + "metadata: {finalizers: [a, a, a]}\nspec: {env: [{name: A}, {name: A}]}": {`the list metadata.finalizers repeats "a"`},
	} {
		require.Equal(t, want, newItem(t, object, "").repeatedKeys(), object)
	}
}

func TestRepeatedKeysOfACustomResource(t *testing.T) {
	schema := parseObject(t, `
additionalProperties:
  x-kubernetes-list-type: map
  x-kubernetes-list-map-keys: [name, sst]
  items: {properties: {sst: {default: 1}, dnns: {x-kubernetes-list-type: set}}}`).Object
	for text, want := range map[string][]string{
		"slices: [{name: a}, {name: b}]":                    nil,
		"slices: [{name: a}, {name: a, sst: 2}]":            nil,
		"slices: [{name: a}, {name: a, sst: 1}]":            {`the list slices repeats "a 1"`},
		"slices: [{name: a, dnns: [ims, ims], sd: [1, 1]}]": {`the list slices[0].dnns repeats "ims"`},
	} {
		resource := parseObject(t, text).Object
		require.Equal(t, want, repeatedCustomKeys(resource, "", schema), text)
		require.Equal(t, text != "slices: [{name: a}, {name: b}]", mayRepeatKeys(resource), text)
	}
}
