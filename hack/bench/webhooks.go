package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

const (
	liveReceivers, deadReceivers = 50, 50
	// The events take longer than a POST may, so that the hanging receivers time out meanwhile.
	webhookEvents, webhookEventGap = 200, 100 * time.Millisecond
)

func (e *env) webhooks() {
	table("From an event's time to its arrival at 50 receivers, beside 25 that refuse connections and 25 that hang, in ms",
		"Store", "Deliveries", "Delay", "99th percentile", "Longest", "Goal", "Peak memory")
	embedded := e.startServer("")
	e.besideDeadReceivers("embedded", embedded, embedded)
	stop(embedded)
	alone := e.startServer("alone")
	e.besideDeadReceivers("MongoDB", alone, alone)
	stop(alone)
	// The recording server starts second. Otherwise it would claim the subscriptions of a replica that it has not yet heard of.
	delivering := e.startServer("shared")
	e.besideDeadReceivers("MongoDB, events of another replica", e.startServer("shared"), delivering)
}

// besideDeadReceivers has one server record the events, and another, which may be the same, deliver them.
func (e *env) besideDeadReceivers(name string, recording, delivering *sandbox.Server) {
	delays := make(chan time.Duration, 2*liveReceivers*webhookEvents)
	live := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		var event struct{ Time time.Time }
		check(json.NewDecoder(req.Body).Decode(&event))
		delays <- time.Since(event.Time)
	}))
	defer live.Close()
	hanging := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		<-req.Context().Done()
	}))
	defer hanging.Close()
	// The local port of an open connection refuses connections, and no other program can begin to listen on it.
	portHolder := must(net.Dial("tcp", hanging.Listener.Addr().String()))
	defer func() { check(portHolder.Close()) }()

	urls := slices.Concat(slices.Repeat([]string{live.URL}, liveReceivers),
		slices.Repeat([]string{hanging.URL, "http://" + portHolder.LocalAddr().String()}, deadReceivers/2))
	for i, url := range urls {
		must(delivering.CreateSubscription(e.ctx, &kdumgrv1.CreateSubscriptionRequest{
			Name: fmt.Sprint("hook-", i), Url: url, Secret: "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
		}))
	}

	var times samples
	peak := peakMemory(delivering, func() {
		var registering sync.WaitGroup
		defer registering.Wait()
		for range webhookEvents {
			registering.Go(func() { e.register(recording, e.cluster.Kubeconfig) })
			time.Sleep(webhookEventGap)
		}
		for len(times) < liveReceivers*webhookEvents {
			select {
			case delay := <-delays:
				times = append(times, delay)
			case <-time.After(time.Minute):
				log.Fatalf("only %d deliveries have arrived", len(times))
			}
		}
	})
	e.checkAndDeleteSubscriptions(delivering)
	expect(len(delays) == 0, "%d events were delivered twice", len(delays))
	longest := times.quantile(1)
	row("%s | %d | %s | %s | %s | %s | %.0f MiB", name, len(times), times, millis(times.quantile(.99)), millis(longest),
		goalCell("1,000", longest <= time.Second), peak)
}

func (e *env) checkAndDeleteSubscriptions(server *sandbox.Server) {
	dead := 0
	for _, subscription := range must(server.ListSubscriptions(e.ctx, &kdumgrv1.ListSubscriptionsRequest{})).GetSubscriptions() {
		if subscription.GetLastError() != "" && subscription.GetBacklog() == webhookEvents {
			dead++
		}
		must(server.DeleteSubscription(e.ctx, &kdumgrv1.DeleteSubscriptionRequest{Name: subscription.GetName()}))
	}
	expect(dead == deadReceivers, "%d subscriptions have an error and the whole backlog, and %d should", dead, deadReceivers)
}
