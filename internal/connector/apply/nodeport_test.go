package apply

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHolderOfANodePort(t *testing.T) {
	withPort := func(number string) string { return service + "spec: {ports: [{port: 80, nodePort: " + number + "}]}" }
	moving := newItem(t, withPort("30002"), withPort("30001"))
	arriving := newItem(t, withPort("30001"), "")
	staying := newItem(t, withPort("30003"), withPort("30003"))
	clashing := newItem(t, withPort("30003"), "")
	services := []*Item{arriving, moving, staying, clashing}

	require.Same(t, moving, holderFor(arriving, services))
	require.Nil(t, holderFor(moving, services))
	require.Nil(t, holderFor(clashing, services), "a Service that keeps its port does not give way")
}

func TestReplacedNodePortIsTheSameForBothProtocols(t *testing.T) {
	live := parseObject(t, service+"spec: {ports: [{nodePort: 30001}, {nodePort: 30001, protocol: UDP}, {nodePort: 30002}]}")
	want := parseObject(t, "spec: {ports: [{nodePort: 31000}, {nodePort: 31000, protocol: UDP}, {nodePort: 30002}]}")
	require.Equal(t, want.Object, fields(replaceNodePorts(live, []allocation{{nodePort: 30001}}, portRange{31000, 31000})))
}
