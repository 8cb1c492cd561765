package main

import (
	"context"
	"crypto/rand"
	"os/exec"
	"path/filepath"
	"strings"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// chart is a chart's archive. change is a --set that changes one of the chart's objects.
type chart struct {
	name, file, change string
	archive            []byte
}

// noPods is the --set with which podinfo has no pods.
const noPods = "replicaCount=0"

// release is the target of a call. Every release has the name releaseName, in a namespace of its own.
type release struct {
	chart
	namespace, set string
	wait           bool
}

const releaseName = "nf"

// tool is a kdumgr server or a Helm CLI, with a kubeconfig for the cluster.
type tool interface {
	install(release)
	upgrade(release)
	status(release)
	uninstall(release)
}

// tools returns a tool for each server, and then Helm 3 and Helm 4.
func (e *env) tools(servers []*sandbox.Server, kubeconfig []byte) (tools []tool) {
	for _, server := range servers {
		tools = append(tools, e.register(server, kubeconfig))
	}
	return append(tools, e.helms(kubeconfig)...)
}

func (e *env) helms(kubeconfig []byte) []tool {
	file := e.file("kubeconfig", kubeconfig)
	return []tool{helm{e.helm3, file, []string{"--show-resources"}}, helm{e.helm4, file, nil}}
}

// helm is a Helm CLI. Its caches are in the directory of its kubeconfig, and last from call to call.
type helm struct {
	program, kubeconfig string
	withResources       []string
}

func (h helm) run(verb string, r release, args ...string) string {
	if r.wait {
		args = append(args, "--wait")
	}
	cmd := exec.Command(h.program,
		append([]string{verb, releaseName, "--namespace", r.namespace, "--kubeconfig", h.kubeconfig}, args...)...)
	cmd.Env = []string{"HOME=" + filepath.Dir(h.kubeconfig)}
	out, err := cmd.CombinedOutput()
	expect(err == nil, "%s: %v\n%s", cmd, err, out)
	return string(out)
}

func (h helm) install(r release)   { h.run("install", r, r.file, "--create-namespace", "--set="+r.set) }
func (h helm) upgrade(r release)   { h.run("upgrade", r, r.file, "--set="+r.set) }
func (h helm) uninstall(r release) { h.run("uninstall", r) }

func (h helm) status(r release) {
	expect(strings.Contains(h.run("status", r, h.withResources...), "v1/Deployment"), "%s shows no resources", h.program)
}

// kdumgr is a server with one of its clusters.
type kdumgr struct {
	*sandbox.Server
	ctx     context.Context
	cluster string
}

func (e *env) register(server *sandbox.Server, kubeconfig []byte) kdumgr {
	k := kdumgr{server, e.ctx, e.uniqueName("cluster")}
	must(server.InitCluster(e.ctx, &kdumgrv1.InitClusterRequest{ClusterId: k.cluster, Kubeconfig: string(kubeconfig)}))
	return k
}

// installRequest returns a request with a request id, as an orchestrator would send.
func (k kdumgr) installRequest(r release) *kdumgrv1.InstallRequest {
	req := &kdumgrv1.InstallRequest{
		ClusterId: k.cluster, Namespace: r.namespace, Name: releaseName, RequestId: rand.Text(),
		Options: &kdumgrv1.Options{SkipWait: !r.wait},
		Chart:   &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Archive{Archive: r.archive}},
	}
	if r.set != "" {
		req.Values = []*kdumgrv1.ValuesLayer{{Source: &kdumgrv1.ValuesLayer_Set{Set: r.set}}}
	}
	return req
}

func (k kdumgr) install(r release) { must(k.Install(k.ctx, k.installRequest(r))) }

func (k kdumgr) upgrade(r release) {
	same := k.installRequest(r)
	must(k.Upgrade(k.ctx, &kdumgrv1.UpgradeRequest{
		ClusterId: k.cluster, Namespace: r.namespace, Name: releaseName, RequestId: same.GetRequestId(), Options: same.GetOptions(),
		Chart: same.GetChart(), Values: same.GetValues(),
	}))
}

func (k kdumgr) status(r release) {
	resp := must(k.Status(k.ctx, &kdumgrv1.StatusRequest{ClusterId: k.cluster, Namespace: r.namespace, Name: releaseName}))
	expect(len(resp.GetResources()) > 0, "kdumgr shows no resources")
}

func (k kdumgr) uninstall(r release) {
	must(k.Uninstall(k.ctx, &kdumgrv1.UninstallRequest{
		ClusterId: k.cluster, Namespace: r.namespace, Name: releaseName, RequestId: rand.Text(),
		Options: &kdumgrv1.Options{SkipWait: !r.wait},
	}))
}
