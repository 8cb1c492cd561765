package main

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing/fstest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

const memoryGoal = 512

// chartOf returns a chart with one template, and with files of random bytes that take some tens of MiB.
func chartOf(template string, tensOfMiB int) chart {
	files := fstest.MapFS{
		"Chart.yaml":         {Data: []byte("{apiVersion: v2, name: generated, version: 1.0.0}")},
		"templates/all.yaml": {Data: []byte(template)},
	}
	for i := range tensOfMiB {
		files[fmt.Sprint("files/", i)] = &fstest.MapFile{Data: must(io.ReadAll(io.LimitReader(rand.Reader, 10<<20)))}
	}
	return chart{name: "generated", archive: must(sandbox.PackChart(files))}
}

// variant returns an archive in two parts, with a number as the time in its gzip header. So each number gives another digest.
func variant(archive []byte, number int) [][]byte {
	return [][]byte{binary.LittleEndian.AppendUint32(slices.Clone(archive[:4]), uint32(number)), archive[8:]}
}

func (e *env) upload(server *sandbox.Server, parts [][]byte) {
	stream := must(server.UploadChart(e.ctx))
	for _, part := range parts {
		for chunk := range slices.Chunk(part, 1<<20) {
			// If the server has ended the stream, CloseAndRecv returns the reason.
			_ = stream.Send(&kdumgrv1.UploadChartRequest{Chunk: chunk})
		}
	}
	must(stream.CloseAndRecv())
}

// memoryRow makes calls at once, prints their row, and stops the server.
func memoryRow(name string, server *sandbox.Server, calls int, call func(i int)) {
	var took time.Duration
	peak := peakMemory(server, func() { took = inParallel(calls, calls, call) })
	row("%d %s | %.1f s | %.0f MiB | %s", calls, name, took.Seconds(), peak, goalCell(fmt.Sprint(memoryGoal, " MiB"), peak < memoryGoal))
	stop(server)
}

func (e *env) uploads() {
	large, inline := chartOf("", 5).archive, chartOf("", 3).archive
	table("Large archives at once, each with its own digest", "Calls", "Time", "Peak memory", "Goal")
	for _, store := range []struct{ name, database string }{{"a directory", ""}, {"GridFS", "uploads"}} {
		server := e.startServer(store.database)
		memoryRow("uploads of 50 MiB, into "+store.name, server, 64, func(i int) { e.upload(server, variant(large, i)) })
	}

	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		for _, part := range variant(large, must(strconv.Atoi(req.URL.Query().Get("number")))) {
			must(w.Write(part))
		}
	}))
	defer web.Close()
	for name, source := range map[string]func(i int) *kdumgrv1.Chart{
		"downloads of 50 MiB": func(i int) *kdumgrv1.Chart {
			return &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Ref{Ref: fmt.Sprint(web.URL, "/chart.tgz?number=", i)}}
		},
		"requests with an archive of 30 MiB": func(i int) *kdumgrv1.Chart {
			return &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Archive{Archive: bytes.Join(variant(inline, i), nil)}}
		},
	} {
		server := e.startServer("")
		memoryRow(name, server, 32, func(i int) { must(server.Render(e.ctx, &kdumgrv1.RenderRequest{Chart: source(i)})) })
	}
}

func (e *env) lookups() {
	core := e.cluster.Client.CoreV1()
	table("Installs at once that each look up all the Secrets of a namespace", "Calls", "Time", "Peak memory", "Goal")
	for _, megabytes := range []int{20, 400} {
		namespace := must(core.Namespaces().Create(e.ctx,
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.uniqueName("secrets")}}, metav1.CreateOptions{})).Name
		inParallel(megabytes, 2, func(i int) {
			must(core.Secrets(namespace).Create(e.ctx, &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("s", i)}, Data: map[string][]byte{"key": must(io.ReadAll(io.LimitReader(rand.Reader, 1e6)))},
			}, metav1.CreateOptions{}))
		})
		c := chartOf(`# {{ len (lookup "v1" "Secret" "`+namespace+`" "").items }}`, 0)
		k, tooLarge := e.register(e.startServer(""), e.cluster.Kubeconfig), megabytes > 32
		outcome := map[bool]string{false: "succeed", true: "fail with `LIMIT_EXCEEDED`"}[tooLarge]
		memoryRow(fmt.Sprintf("lookups of %d MB, which %s", megabytes, outcome), k.Server, 6, func(int) {
			_, err := k.Install(e.ctx, k.installRequest(release{chart: c, namespace: e.uniqueName("lookup")}))
			expect(!tooLarge && err == nil || tooLarge && strings.Contains(fmt.Sprint(err), "--max-lookup-size"), "the install ended with %v", err)
		})
	}
	e.reopen()
	e.slowLookups()
}

// slowLookups times other calls while two clusters, at a second for each request, have six installs of a chart with 20 lookups.
func (e *env) slowLookups() {
	server := e.startServer("lookups")
	healthy := e.register(server, e.cluster.Kubeconfig)
	calls := map[string]func(){
		"Install": func() { healthy.install(release{chart: e.podinfo, namespace: e.uniqueName("podinfo"), set: noPods}) },
		"Render": func() {
			must(server.Render(e.ctx, &kdumgrv1.RenderRequest{Chart: &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Archive{Archive: e.podinfo.archive}}}))
		},
	}
	measure := func() map[string]samples {
		times := map[string]samples{}
		for range e.rounds {
			for name, call := range calls {
				times[name] = append(times[name], e.timed(call))
			}
		}
		return times
	}
	measure()
	usual := measure()
	kubeconfig, _ := e.link(e.cluster.Config.Host, time.Second)
	c := chartOf(`{{ range until 20 }}{{ $_ := lookup "v1" "ConfigMap" "default" (print "absent" .) }}{{ end }}`, 0)
	inParallel(2, 2, func(int) {
		slow := e.register(server, kubeconfig)
		for range 6 {
			req := slow.installRequest(release{chart: c, namespace: e.uniqueName("slow")})
			req.Async = true
			must(slow.Install(e.ctx, req))
		}
	})
	// The installs read their history and the cluster's kinds before they render.
	time.Sleep(5 * time.Second)
	meanwhile := measure()
	table("Other calls while 12 installs make slow lookups, in ms", "Call", "Usual", "Meanwhile", "Ratio", "Goal")
	for _, name := range []string{"Install", "Render"} {
		row("%s | %s | %s | %s", name, usual[name], meanwhile[name], atMost(ratio(meanwhile[name].median(), usual[name].median()), 2))
	}
}
