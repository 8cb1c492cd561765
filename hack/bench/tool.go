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

// chart is an archive, with one value that changes one of its objects.
type chart struct {
	name, file, change string
	archive            []byte
}

// noPods is podinfo's value for that.
const noPods = "replicaCount=0"

// release is what a call is about. Its name is always the same.
type release struct {
	chart
	namespace, set string
	wait           bool
}

const releaseName = "nf"

// tool is kdumgr or a Helm, with its way to the cluster.
type tool interface {
	install(release)
	upgrade(release)
	status(release)
	uninstall(release)
}

// toolNames are in the order of tools.
var toolNames = []string{"kdumgr", "Helm 3", "Helm 4"}

func (l *lab) tools(server *sandbox.Server, kubeconfig []byte) []tool {
	return append([]tool{l.register(server, kubeconfig)}, l.helms(kubeconfig)...)
}

func (l *lab) helms(kubeconfig []byte) []tool {
	file := l.file("kubeconfig", kubeconfig)
	return []tool{helm{l.helm3, file, []string{"--show-resources"}}, helm{l.helm4, file, nil}}
}

// helm keeps its caches beside its kubeconfig from call to call.
type helm struct {
	program, kubeconfig string
	withResources       []string
}

func (h helm) run(verb string, r release, args ...string) string {
	if r.wait {
		args = append(args, "--wait")
	}
	cmd := exec.Command(h.program, append([]string{verb, releaseName, "--namespace", r.namespace, "--kubeconfig", h.kubeconfig}, args...)...)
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

func (l *lab) register(server *sandbox.Server, kubeconfig []byte) kdumgr {
	k := kdumgr{server, l.ctx, l.fresh("cluster")}
	must(server.InitCluster(l.ctx, &kdumgrv1.InitClusterRequest{ClusterId: k.cluster, Kubeconfig: string(kubeconfig)}))
	return k
}

// installRequest has a request id, as an orchestrator's would.
func (k kdumgr) installRequest(r release) *kdumgrv1.InstallRequest {
	req := &kdumgrv1.InstallRequest{
		ClusterId: k.cluster, Namespace: r.namespace, Name: releaseName, RequestId: rand.Text(), Options: &kdumgrv1.Options{SkipWait: !r.wait},
		Chart: &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Archive{Archive: r.archive}},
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
		ClusterId: k.cluster, Namespace: r.namespace, Name: releaseName, RequestId: same.GetRequestId(), Options: same.GetOptions(), Chart: same.GetChart(), Values: same.GetValues(),
	}))
}

func (k kdumgr) status(r release) {
	resp := must(k.Status(k.ctx, &kdumgrv1.StatusRequest{ClusterId: k.cluster, Namespace: r.namespace, Name: releaseName}))
	expect(len(resp.GetResources()) > 0, "kdumgr shows no resources")
}

func (k kdumgr) uninstall(r release) {
	must(k.Uninstall(k.ctx, &kdumgrv1.UninstallRequest{
		ClusterId: k.cluster, Namespace: r.namespace, Name: releaseName, RequestId: rand.Text(), Options: &kdumgrv1.Options{SkipWait: !r.wait},
	}))
}
