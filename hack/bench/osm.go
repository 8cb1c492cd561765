package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kdumgr/kdumgr/test/sandbox"
)

// osmSequence has the Helm command lines that OSM's connector runs for one of its operations, in their order.
type osmSequence struct {
	name  string
	lines []string
}

const (
	osmList     = "list --all-namespaces --output yaml"
	osmStatus   = "status nf --namespace=$NS --output yaml"
	osmManifest = "get manifest nf --namespace=$NS"
	osmRepoList = "repo list --output yaml"
	osmUpdate   = "repo update vendor"
	osmUpgrade  = "upgrade nf vendor/$CHART --namespace $NS $ATOMIC --output yaml --timeout 300s --post-renderer $POST --reuse-values"
	osmShow     = "show values $CHART --repo $REPO"
)

var osmSequences = []osmSequence{
	{"instantiate", []string{
		osmRepoList, osmUpdate, "install nf $ATOMIC --output yaml --timeout 1800s --namespace $NS --post-renderer $POST vendor/$CHART",
		osmStatus, osmManifest,
	}},
	{"status", []string{osmList, osmStatus}},
	{"scale", []string{
		osmList, "get values nf --namespace=$NS --output yaml", osmRepoList, osmShow,
		osmList, osmUpdate, osmRepoList, osmShow, osmManifest, osmUpgrade + " --set $SCALE", osmStatus,
	}},
	{"upgrade", []string{osmList, osmUpdate, osmManifest, osmUpgrade + " --set $CHANGE", osmStatus, osmList}},
	{"terminate", []string{osmList, "uninstall nf --namespace=$NS"}},
}

// labelsScript does the work of OSM's post-renderer: it has kubectl's Kustomize add labels, also to the selectors.
const labelsScript = `#!/bin/sh
set -e
dir=$(mktemp -d)
trap 'rm -r "$dir"' EXIT
cat >"$dir/all.yaml"
echo '{resources: [all.yaml], commonLabels: {managed-by: osm.etsi.org, osm.etsi.org/kdu-id: nf}}' >"$dir/kustomization.yaml"
kubectl kustomize "$dir"
`

// helmProgram is kdumgr-helm or a Helm CLI, with Helm's files in a directory of its own.
type helmProgram struct {
	path string
	env  []string
	// words replace the variables in a command line.
	words map[string]string
}

func (p helmProgram) run(line string) {
	cmd := exec.Command(p.path, strings.Fields(os.Expand(line, func(name string) string { return p.words[name] }))...)
	cmd.Env = p.env
	out, err := cmd.CombinedOutput()
	expect(err == nil, "%s: %v\n%s", cmd, err, out)
}

// helmPrograms returns kdumgr-helm, Helm 3 and Helm 4. Each has the repository.
func (e *env) helmPrograms(kdumgrHelm string, server *sandbox.Server, kubeconfig []byte, repository string) (programs []helmProgram) {
	script := e.file("labels", []byte(labelsScript))
	check(os.Chmod(script, 0o700))
	// Helm 4 runs a post-renderer only as a plugin.
	plugin := e.file("plugin.yaml", fmt.Appendf(nil,
		"apiVersion: v1\nname: labels\nversion: 1.0.0\ntype: postrenderer/v1\nruntime: subprocess\nruntimeConfig: {platformCommand: [{command: %q}]}", script))
	for _, path := range []string{kdumgrHelm, e.helm3, e.helm4} {
		file := e.file("kubeconfig", kubeconfig)
		p := helmProgram{path: path, words: map[string]string{"REPO": repository, "ATOMIC": "--atomic", "POST": script}, env: []string{
			"HOME=" + filepath.Dir(file), "KUBECONFIG=" + file, "KDUMGR_SERVER=" + server.Address,
			"PATH=" + filepath.Dir(must(sandbox.Kubectl.Path(e.ctx))) + ":/usr/bin:/bin",
		}}
		if path == e.helm4 {
			p.words["ATOMIC"], p.words["POST"] = "--rollback-on-failure", "labels"
			p.run("plugin install " + filepath.Dir(plugin))
		}
		p.run("repo add vendor $REPO")
		programs = append(programs, p)
	}
	return programs
}

// serveRepository serves a Helm repository with the charts. The caller must close it.
func (e *env) serveRepository(charts ...chart) *httptest.Server {
	directory := must(os.MkdirTemp(e.box.Dir, ""))
	for _, c := range charts {
		check(os.WriteFile(filepath.Join(directory, filepath.Base(c.file)), c.archive, 0o600))
	}
	helmProgram{path: e.helm3}.run("repo index " + directory)
	return httptest.NewServer(http.FileServer(http.Dir(directory)))
}

func (e *env) osm() {
	kdumgrHelm, server := must(e.box.BuildKdumgrHelm(e.ctx)), e.startServer(e.uniqueName("bench"))
	repository := e.serveRepository(e.podinfo, e.free5gc)
	defer repository.Close()
	scales := map[string]string{"podinfo": "replicaCount=2", "free5gc": "free5gc-smf.smf.replicaCount=2"}
	var names []string
	for _, sequence := range osmSequences {
		names = append(names, sequence.name)
	}
	names = append(names, "all five")
	table("OSM's sequences of Helm commands, with their process starts, in ms",
		"Sequence", "Chart", "Link", "kdumgr-helm", "Helm 3", "Helm 4", "Ratio", "Goal")
	for _, c := range []chart{e.podinfo, e.free5gc} {
		for _, route := range e.routes() {
			programs := e.helmPrograms(kdumgrHelm, server, route.kubeconfig, repository.URL)
			for _, p := range programs {
				p.words["CHART"], p.words["SCALE"], p.words["CHANGE"] = c.name, scales[c.name], c.change
			}
			goal := 2.5
			if route.roundTrip == 0 {
				goal = 1
			}
			for i, times := range e.timeOSM(programs) {
				row("%s | %s | %s | %s | %s", names[i], c.name, route.name, times, atLeast(times.speedup(), goal))
			}
		}
	}
	printStartTime(kdumgrHelm)
}

// timeOSM returns each program's times for each sequence, and then for all of them together.
func (e *env) timeOSM(programs []helmProgram) (times []results) {
	for range len(osmSequences) + 1 {
		times = append(times, make(results, len(programs)))
	}
	interleave(e.rounds, len(programs), func(i int, counts bool) {
		// OSM creates the namespace itself, with kubectl.
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.uniqueName("osm")}}
		programs[i].words["NS"] = must(e.cluster.Client.CoreV1().Namespaces().Create(e.ctx, namespace, metav1.CreateOptions{})).Name
		var total time.Duration
		for j, sequence := range osmSequences {
			took := e.timed(func() {
				for _, line := range sequence.lines {
					programs[i].run(line)
				}
			})
			times[j][i].add(counts, took)
			total += took
		}
		times[len(osmSequences)][i].add(counts, total)
	})
	return times
}

func printStartTime(kdumgrHelm string) {
	const runs, goal = 51, 20 * time.Millisecond
	var times samples
	for range runs {
		times.add(true, timeOf(func() { helmProgram{path: kdumgrHelm}.run("version") }))
	}
	table("The start of kdumgr-helm, in ms", "Command", "Time", "Goal")
	row("version | %s | %s", times, goalCell("under "+millis(goal), times.median() < goal))
}
