package webhook

import (
	"cmp"
	"encoding/json"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	secretPrefix   = "whsec_"
	maxSecretBytes = 1024
)

// cloudEvent is a CloudEvent in the JSON format of version 1.0.
type cloudEvent struct {
	SpecVersion     string          `json:"specversion"`
	ID              string          `json:"id"`
	Source          string          `json:"source"`
	Type            string          `json:"type"`
	Subject         string          `json:"subject,omitempty"`
	Time            time.Time       `json:"time"`
	DataContentType string          `json:"datacontenttype"`
	Data            json.RawMessage `json:"data"`
}

func newBody(event *kdumgrv1.ActivityEvent) ([]byte, error) {
	data, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(event)
	if err != nil {
		return nil, err
	}
	return json.Marshal(cloudEvent{
		// The source is the same on all replicas, because a receiver tells a repeated event by its source and its id.
		SpecVersion: "1.0", ID: event.GetId(), Source: "kdumgr", Type: "kdumgr." + event.GetType(),
		Subject: cmp.Or(path.Join(event.GetClusterId(), event.GetNamespace(), event.GetName()), event.GetFleet()),
		Time:    event.GetTime().AsTime(), DataContentType: "application/json", Data: data,
	})
}

// newHeader returns the header of one attempt to send a body. signer is nil for a subscription without a secret.
func newHeader(signer *standardwebhooks.Webhook, id string, now time.Time, body []byte) (http.Header, error) {
	header := http.Header{"Content-Type": {"application/cloudevents+json"}, "User-Agent": {"kdumgr"}}
	header.Set(standardwebhooks.HeaderWebhookID, id)
	header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	if signer == nil {
		return header, nil
	}
	signature, err := signer.Sign(id, now, body)
	header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	return header, err
}

// parseSecret returns nil for the empty secret. Its errors quote no part of the secret.
func parseSecret(secret string) (*standardwebhooks.Webhook, error) {
	if secret == "" {
		return nil, nil
	}
	if len(secret) > maxSecretBytes {
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "secret", "has %d bytes, and the limit is %d", len(secret), maxSecretBytes)
	}
	signer, err := standardwebhooks.NewWebhook(secret)
	if err != nil || !strings.HasPrefix(secret, secretPrefix) {
		return nil, kdu.FieldErrorf(kdu.InvalidArgument, "secret",
			"must be %q followed by a key in base64, such as the output of `openssl rand -base64 32`", secretPrefix)
	}
	return signer, nil
}
