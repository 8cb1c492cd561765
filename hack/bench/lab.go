package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kdumgr/kdumgr/test/sandbox"
)

const farRoundTrip = 50 * time.Millisecond

// lab is a control plane, a MongoDB and the binary.
type lab struct {
	settings
	ctx           context.Context
	box           *sandbox.Sandbox
	cluster       *sandbox.Cluster
	mongo, binary string
	helm3, helm4  string
	serial        atomic.Int64
}

func newLab(s settings) *lab {
	l := &lab{settings: s, ctx: context.Background()}
	l.helm3, l.helm4 = must(sandbox.Helm3.Path(l.ctx)), must(sandbox.Helm4.Path(l.ctx))
	l.open()
	return l
}

func (l *lab) open() {
	l.box = must(sandbox.New())
	l.binary = must(l.box.BuildKdumgr(l.ctx))
	l.cluster, l.mongo = must(l.box.StartCluster(l.ctx)), must(l.box.StartMongo(l.ctx, sandbox.IndexesOnly))
}

func (l *lab) fresh(stem string) string { return fmt.Sprint(stem, "-", l.serial.Add(1)) }

func (l *lab) startServer(database string) *sandbox.Server {
	return must(l.box.StartKdumgr(l.ctx, l.binary, "--mongo-uri="+l.mongo+database, "--metrics-listen=127.0.0.1:0", "--pprof"))
}

func (l *lab) file(name string, content []byte) string {
	path := filepath.Join(must(os.MkdirTemp(l.box.Dir, "")), name)
	check(os.WriteFile(path, content, 0o600))
	return path
}

func (l *lab) kubeconfig(server string) []byte {
	config := l.cluster.NewKubeconfig()
	config.Clusters[sandbox.Entry].Server = server
	return must(clientcmd.Write(*config))
}

// link returns a kubeconfig that leads to a URL over a link.
func (l *lab) link(url string, roundTrip time.Duration) ([]byte, *sandbox.Link) {
	link := must(l.box.NewLink(strings.TrimPrefix(url, "https://"), roundTrip))
	return l.kubeconfig("https://" + link.Address()), link
}

// way is how far the cluster is.
type way struct {
	name       string
	roundTrip  time.Duration
	kubeconfig []byte
}

func (l *lab) ways() []way {
	far, _ := l.link(l.cluster.Config.Host, farRoundTrip)
	return []way{{"local", 0, l.cluster.Kubeconfig}, {"far", farRoundTrip, far}}
}

// counter counts the requests that pass a proxy. That costs time, so no call through one is timed.
type counter struct {
	url                    string
	requests, writes, open atomic.Int64
}

func (l *lab) newCounter() *counter {
	c := &counter{}
	c.url = must(l.cluster.NewProxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if c.requests.Add(1); req.Method != http.MethodGet && !strings.Contains(req.URL.Path, "/secrets") {
				c.writes.Add(1)
			}
			c.open.Add(1)
			defer c.open.Add(-1)
			forward.ServeHTTP(w, req)
		})
	})).URL()
	return c
}

// settle returns once nothing in the cluster has changed for a while, so that no call pays for the
// controllers' work on the one before.
func (l *lab) settle() {
	for last := ""; ; time.Sleep(150 * time.Millisecond) {
		// A list that is read from etcd itself has the revision of all that it stores.
		list := must(l.cluster.Client.CoreV1().LimitRanges("default").List(l.ctx, metav1.ListOptions{}))
		if list.ResourceVersion == last {
			return
		}
		last = list.ResourceVersion
	}
}

// timed returns how long a call takes in a cluster that is at rest.
func (l *lab) timed(call func()) time.Duration {
	l.settle()
	began := time.Now()
	call()
	return time.Since(began)
}

// inParallel calls do so many times, and returns how long that took.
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
