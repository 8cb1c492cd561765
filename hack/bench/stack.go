package main

import (
	"fmt"
	"strings"
	"time"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (e *env) stack() {
	link := must(e.box.NewLink(strings.Trim(strings.TrimPrefix(e.mongo, "mongodb:"), "/"), 0))
	k := e.register(e.startServer("", "--mongo-uri=mongodb://"+link.Address()+"/stack", noMonitoring), e.cluster.Kubeconfig)
	archive := chartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {text: {{ .Values.text }} }}`, 0).archive
	type cost struct {
		time  time.Duration
		bytes int64
	}
	applyTwice := func(apps int) (costs [2]cost) {
		req := &kdumgrv1.ApplyStackRequest{ClusterId: k.cluster, Name: e.uniqueName("stack")}
		for i := range apps {
			req.Apps = append(req.Apps, &kdumgrv1.App{
				Name: fmt.Sprint("app", i), Chart: &kdumgrv1.Chart{Source: &kdumgrv1.Chart_Archive{Archive: archive}},
				Values: []*kdumgrv1.ValuesLayer{{Source: &kdumgrv1.ValuesLayer_Set{Set: "text=" + strings.Repeat("x", 2000)}}},
			})
		}
		for i := range costs {
			before := link.Sent.Load()
			costs[i].time = e.timed(func() { must(k.ApplyStack(e.ctx, req)) })
			costs[i].bytes = link.Sent.Load() - before
		}
		return costs
	}
	applyTwice(50)
	small, large := applyTwice(50), applyTwice(500)
	table("A stack whose apps have 2 kB of values each", "Figure", "50 apps", "500 apps", "Ratio", "Goal")
	for i, name := range []string{"First apply", "Apply that changes nothing"} {
		row("%s, time | %.1f s | %.1f s | %s", name, small[i].time.Seconds(), large[i].time.Seconds(),
			atMost(ratio(large[i].time, small[i].time), 12))
		few, many := float64(small[i].bytes)/1e6, float64(large[i].bytes)/1e6
		row("%s, sent to MongoDB | %.1f MB | %.1f MB | %s", name, few, many, atMost(many/few, 12))
	}
}
