package harness

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"sync"

	"github.com/stretchr/testify/assert"
	"google.golang.org/protobuf/encoding/protojson"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Delivery is a request that a Receiver has got.
type Delivery struct {
	Header http.Header
	Body   []byte
	Event  *kdumgrv1.ActivityEvent
	// Accepted is whether the answer was a success.
	Accepted bool
}

// Receiver is a webhook that records its requests.
type Receiver struct {
	URL string

	mu         sync.Mutex
	answer     func(*kdumgrv1.ActivityEvent) (status int)
	deliveries []Delivery
}

// NewReceiver starts a webhook that accepts every event.
func (f *Fixture) NewReceiver() *Receiver {
	r := &Receiver{}
	r.Answer(http.StatusNoContent)
	r.URL = f.StartHTTPServer(nil, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, err := io.ReadAll(req.Body)
		if err != nil {
			// The sender has been killed.
			return
		}
		var envelope struct{ Data json.RawMessage }
		event := &kdumgrv1.ActivityEvent{}
		assert.NoError(f, json.Unmarshal(body, &envelope))
		assert.NoError(f, protojson.Unmarshal(envelope.Data, event))
		r.mu.Lock()
		defer r.mu.Unlock()
		status := r.answer(event)
		r.deliveries = append(r.deliveries, Delivery{Header: req.Header, Body: body, Event: event, Accepted: status/100 == 2})
		w.WriteHeader(status)
	}))
	return r
}

// Answer sets the status with which later requests are answered.
func (r *Receiver) Answer(status int) {
	r.AnswerWith(func(*kdumgrv1.ActivityEvent) int { return status })
}

// AnswerWith lets a function choose each status. The function is called for one request at a time.
func (r *Receiver) AnswerWith(answer func(*kdumgrv1.ActivityEvent) (status int)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answer = answer
}

// Deliveries returns all requests so far.
func (r *Receiver) Deliveries() []Delivery {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.deliveries)
}

// Accepted returns the events that have been accepted, with any repetitions.
func (r *Receiver) Accepted() (events []*kdumgrv1.ActivityEvent) {
	for _, delivery := range r.Deliveries() {
		if delivery.Accepted {
			events = append(events, delivery.Event)
		}
	}
	return events
}
