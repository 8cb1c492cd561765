package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kdumgr/kdumgr/test/sandbox"
)

const farRoundTrip = 50 * time.Millisecond

// env is what one part of the benchmark runs on: a control plane, a MongoDB, this checkout's kdumgr and both Helm CLIs.
type env struct {
	settings
	ctx           context.Context
	box           *sandbox.Sandbox
	cluster       *sandbox.Cluster
	mongo, binary string
	helm3, helm4  string
	serial        atomic.Int64
}

func newEnv(s settings) *env {
	e := &env{settings: s, ctx: context.Background()}
	e.helm3, e.helm4 = must(sandbox.Helm3.Path(e.ctx)), must(sandbox.Helm4.Path(e.ctx))
	e.open()
	return e
}

func (e *env) open() {
	e.box = must(sandbox.New())
	e.binary = must(e.box.BuildKdumgr(e.ctx))
	e.cluster, e.mongo = must(e.box.StartCluster(e.ctx)), must(e.box.StartMongo(e.ctx, sandbox.IndexesOnly))
}

// reopen replaces the sandbox with a new one, whose cluster is empty.
func (e *env) reopen() {
	check(e.box.Close())
	e.open()
}

func (e *env) uniqueName(stem string) string { return fmt.Sprint(stem, "-", e.serial.Add(1)) }

// builds returns this checkout's binary, and then those of --compare.
func (e *env) builds() []build { return append([]build{{ownBuild, e.binary}}, e.compared...) }

// noMonitoring is for the servers whose requests, bytes or connections are counted, and for those whose records are made up.
// Only startServer may be given it, since a compared build may not have the flag.
const noMonitoring = "--monitor-interval=0"

// startServer starts this checkout's binary.
func (e *env) startServer(database string, flags ...string) *sandbox.Server {
	return e.startBuild(e.builds()[0], database, flags...)
}

// startServers starts each build on a database of its own.
func (e *env) startServers() (servers []*sandbox.Server) {
	for _, b := range e.builds() {
		servers = append(servers, e.startBuild(b, e.uniqueName("bench")))
	}
	return servers
}

// startBuild uses the embedded store if database is empty.
func (e *env) startBuild(b build, database string, flags ...string) *sandbox.Server {
	all := []string{"--metrics-listen=127.0.0.1:0", "--pprof"}
	if b.name == ownBuild {
		all = append(all, fmt.Sprint("--default-helm-version=", e.helmVersion))
	}
	if database != "" {
		all = append(all, "--mongo-uri="+e.mongo+database)
	}
	return must(e.box.StartKdumgr(e.ctx, b.path, append(all, flags...)...))
}

func stop(server *sandbox.Server) { check(errors.Join(server.Signal(syscall.SIGTERM), server.Wait())) }

func (e *env) file(name string, content []byte) string {
	path := filepath.Join(must(os.MkdirTemp(e.box.Dir, "")), name)
	check(os.WriteFile(path, content, 0o600))
	return path
}

func (e *env) kubeconfig(server string) []byte {
	config := e.cluster.NewKubeconfig()
	config.Clusters[sandbox.Entry].Server = server
	return must(clientcmd.Write(*config))
}

// link starts a proxy to a URL that adds latency, and returns a kubeconfig that uses the proxy.
func (e *env) link(url string, roundTrip time.Duration) ([]byte, *sandbox.Link) {
	link := must(e.box.NewLink(strings.TrimPrefix(url, "https://"), roundTrip))
	return e.kubeconfig("https://" + link.Address()), link
}

// route is a connection to the cluster, with or without added latency.
type route struct {
	name       string
	roundTrip  time.Duration
	kubeconfig []byte
}

func (e *env) routes() []route {
	far, _ := e.link(e.cluster.Config.Host, farRoundTrip)
	return []route{{"local", 0, e.cluster.Kubeconfig}, {"far", farRoundTrip, far}}
}

// counter counts the requests that pass a proxy. The proxy costs time, so no call through it is timed.
type counter struct {
	url                    string
	requests, writes, open atomic.Int64
	// secretReads counts the reads of Secrets that ask for more than metadata.
	secretReads atomic.Int64
}

func (e *env) newCounter() *counter {
	c := &counter{}
	c.url = must(e.cluster.NewProxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			c.requests.Add(1)
			isRead, ofSecrets := req.Method == http.MethodGet, strings.Contains(req.URL.Path, "/secrets")
			if !isRead && !ofSecrets {
				c.writes.Add(1)
			}
			if isRead && ofSecrets && !strings.Contains(req.Header.Get("Accept"), "PartialObjectMetadata") {
				c.secretReads.Add(1)
			}
			c.open.Add(1)
			defer c.open.Add(-1)
			forward.ServeHTTP(w, req)
		})
	})).URL()
	return c
}

// awaitQuiet returns once nothing in the cluster has changed for a while, so that a call is not
// slowed by the controllers' work on the previous call.
func (e *env) awaitQuiet() {
	for last := ""; ; time.Sleep(150 * time.Millisecond) {
		// A list that is read from etcd itself has etcd's latest revision, which any write increases.
		list := must(e.cluster.Client.CoreV1().LimitRanges("default").List(e.ctx, metav1.ListOptions{}))
		if list.ResourceVersion == last {
			return
		}
		last = list.ResourceVersion
	}
}

// timed returns how long a call takes in a cluster that is quiet.
func (e *env) timed(call func()) time.Duration {
	e.awaitQuiet()
	return timeOf(call)
}

func timeOf(call func()) time.Duration {
	began := time.Now()
	call()
	return time.Since(began)
}

// inParallel calls do count times, at most width at once, and returns how long all the calls took.
func inParallel(count, width int, do func(i int)) time.Duration {
	var group errgroup.Group
	group.SetLimit(width)
	began := time.Now()
	for i := range count {
		group.Go(func() error {
			do(i)
			return nil
		})
	}
	check(group.Wait())
	return time.Since(began)
}
