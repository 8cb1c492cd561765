package main

import (
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// lastReady watches a namespace's workloads from beside the API server. What it returns stops that, and
// tells when the last of them turned ready.
func (l *lab) lastReady(namespace string) func() time.Time {
	apps := l.cluster.Client.AppsV1()
	streams := []watch.Interface{must(apps.Deployments(namespace).Watch(l.ctx, metav1.ListOptions{ResourceVersion: "0"})), must(apps.StatefulSets(namespace).Watch(l.ctx, metav1.ListOptions{ResourceVersion: "0"}))}
	last := make([]time.Time, len(streams))
	var watching sync.WaitGroup
	for i, stream := range streams {
		watching.Go(func() {
			ready := map[string]bool{}
			note := func(name string, isReady bool) {
				if !ready[name] {
					ready[name], last[i] = isReady, time.Now()
				}
			}
			for event := range stream.ResultChan() {
				switch workload := event.Object.(type) {
				case *appsv1.Deployment:
					note(workload.Name, workload.Status.ReadyReplicas == *workload.Spec.Replicas)
				case *appsv1.StatefulSet:
					note(workload.Name, workload.Status.ReadyReplicas == *workload.Spec.Replicas)
				}
			}
			for name, isReady := range ready {
				expect(isReady, "%s/%s has not turned ready", namespace, name)
			}
		})
	}
	return func() time.Time {
		l.settle()
		for _, stream := range streams {
			stream.Stop()
		}
		watching.Wait()
		return slices.MaxFunc(last, time.Time.Compare)
	}
}

func (l *lab) ready() {
	server := l.startServer("ready")
	table("Install until ready, in ms", "Chart", "Link", "kdumgr", "Helm 3", "Helm 4", "Ratio", "Goal", "After the last workload", "Goal")
	for _, c := range []chart{l.podinfo, l.free5gc} {
		for _, w := range l.ways() {
			tools := l.tools(server, w.kubeconfig)
			var whole, lags race
			// These calls take seconds, and differ by seconds.
			interleave(l.rounds/2+1, len(tools), func(i int, counts bool) {
				r := release{chart: c, namespace: l.fresh(c.name), wait: true}
				lastReady := l.lastReady(r.namespace)
				whole[i].add(counts, l.timed(func() { tools[i].install(r) }))
				done := time.Now()
				lags[i].add(counts, done.Sub(lastReady()))
				r.wait = false
				tools[0].uninstall(r)
			})
			allowed := 100*time.Millisecond + 3*w.roundTrip
			// A call that ends before its workloads are ready has not done the work.
			inTime := lags[0].quantile(0) >= 0 && lags[0].median() <= allowed
			row("%s | %s | %s | %s | %s | %s | %s | %s", c.name, w.name, whole[0], whole[1], whole[2], atLeast(whole.speedup(), 1),
				lags[0], judged(millis(allowed), inTime))
		}
	}
}
