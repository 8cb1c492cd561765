package stack

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	. "github.com/kdumgr/kdumgr/test/harness"
)

// manualExample holds the code blocks of the section "An example" in docs/stacks.md.
type manualExample struct {
	file, output string
	// The commands are without their first word, "kdumgr".
	apply, get, delete string
}

func readManualExample(t *testing.T) manualExample {
	t.Helper()
	page, err := os.ReadFile(RepoPath("docs/stacks.md"))
	require.NoError(t, err)
	_, section, found := strings.Cut(string(page), "\n## An example\n")
	require.True(t, found, "docs/stacks.md has no section with the example")
	section, _, _ = strings.Cut(section, "\n## ")

	blocks := map[string]string{}
	for _, match := range regexp.MustCompile("(?s)```(\\w+)\n(.*?)```").FindAllStringSubmatch(section, -1) {
		language, content := match[1], match[2]
		blocks[language] += content
	}
	commands := strings.Split(strings.TrimSpace(strings.ReplaceAll(blocks["sh"], "kdumgr ", "")), "\n")
	require.Len(t, commands, 3, "the example's commands should be apply, get and delete")
	return manualExample{file: blocks["yaml"], output: blocks["text"], apply: commands[0], get: commands[1], delete: commands[2]}
}

func TestManualShowsTheExampleStackFileUnchanged(t *testing.T) {
	file, err := os.ReadFile(RepoPath("examples/onap/stack.yaml"))
	require.NoError(t, err)
	require.Equal(t, string(file), readManualExample(t).file)
}

func TestExampleStackWorksAsTheManualSays(t *testing.T) {
	example := readManualExample(t)
	f := NewStackFixture(t)
	nrf, portal := f.OfApp("nrf"), f.OfApp("portal")

	// Other tests share the cluster, so the stack gets a unique name in place of "onap". The name changes the
	// widths of the output's columns, so the outputs are compared word by word.
	apply := strings.Replace(example.apply, "edge1", f.ClusterID, 1) + " " + f.Release
	rename := strings.NewReplacer("edge1", f.ClusterID, "onap", f.Release).Replace
	wantOutput := strings.Fields(rename(example.output))

	require.Equal(t, wantOutput, strings.Fields(f.CLI(apply)))
	require.Equal(t, wantOutput, strings.Fields(f.CLI(rename(example.get))))
	require.Equal(t, "Succeeded", f.Field("Pod", "config-init", "status", "phase"))
	for _, instance := range []*Fixture{f, nrf, portal} {
		require.Contains(t, instance.Secret("onap-docker-registry-key", ".dockerconfigjson"), `"password":"change-me"`)
	}
	require.Contains(t, nrf.ConfigMap("nrf-nrf")["profile.json"], `"heartBeatTimer":30`)
	nrfAddress := nrf.Field("Service", "nrf-nrf", "spec", "clusterIP") + ":8000"
	require.Contains(t, portal.Field("Deployment.apps", "portal", "spec", "template"), nrfAddress)

	// Applying again overwrites a manual scale. The portal's own max_history of 1 replaces the stack's 5.
	portal.Scale("", 2)
	f.CLI(apply)
	require.Equal(t, "1", portal.Field("Deployment.apps", "portal", "spec", "replicas"))
	require.Equal(t, "3 deployed", portal.History())
	require.Equal(t, "1 deployed", nrf.History())

	f.CLI(rename(example.delete))
	for _, instance := range []*Fixture{f, nrf, portal} {
		require.Nil(t, f.Get("Namespace", instance.Namespace))
	}
}
