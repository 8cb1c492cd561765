package main

import (
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// lastReady watches a namespace's workloads, with no added latency.
// The function that it returns ends the watches, and returns when the last workload became ready.
func (e *env) lastReady(namespace string) func() time.Time {
	apps := e.cluster.Client.AppsV1()
	streams := []watch.Interface{must(apps.Deployments(namespace).Watch(e.ctx, metav1.ListOptions{ResourceVersion: "0"})),
		must(apps.StatefulSets(namespace).Watch(e.ctx, metav1.ListOptions{ResourceVersion: "0"}))}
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
		e.awaitQuiet()
		for _, stream := range streams {
			stream.Stop()
		}
		watching.Wait()
		return slices.MaxFunc(last, time.Time.Compare)
	}
}

func (e *env) ready() {
	const title = "Install until ready"
	servers := e.startServers()
	var comparisons []comparison
	table(title+", in ms", "Chart", "Link", "kdumgr", "Helm 3", "Helm 4", "Ratio", "Goal", "After the last workload", "Goal")
	for _, c := range []chart{e.podinfo, e.free5gc} {
		for _, route := range e.routes() {
			tools := e.tools(servers, route.kubeconfig)
			whole, lags := e.newResults(), e.newResults()
			// These calls take seconds, so there are fewer rounds.
			interleave(e.rounds/2+1, len(tools), func(i int, counts bool) {
				r := release{chart: c, namespace: e.uniqueName(c.name), wait: true}
				lastReady := e.lastReady(r.namespace)
				whole[i].add(counts, e.timed(func() { tools[i].install(r) }))
				done := time.Now()
				lags[i].add(counts, done.Sub(lastReady()))
				r.wait = false
				if i < len(servers) {
					tools[i].uninstall(r)
				} else {
					// kdumgr uninstalls sooner than Helm.
					tools[0].uninstall(r)
				}
			})
			allowed := 100*time.Millisecond + 3*route.roundTrip
			// A call that ends before its workloads are ready has not done the work.
			inTime := lags[0].quantile(0) >= 0 && lags[0].median() <= allowed
			row("%s | %s | %s | %s | %s | %s", c.name, route.name, whole, atLeast(whole.speedup(), 1),
				lags[0], goalCell(millis(allowed), inTime))
			comparisons = append(comparisons, whole.comparison(c.name+", "+route.name))
		}
	}
	e.printComparisons(title, comparisons)
}
