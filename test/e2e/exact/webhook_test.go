package exact

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/kdumgr/kdumgr/test/harness"
)

// The helpers in this file run admission webhooks for one test's namespace.

// verdict is a webhook's answer. The zero value admits the request as it is.
type verdict struct {
	// broken makes the webhook answer with an HTTP error, as if its pod had crashed.
	broken bool
	denial string
	// patch is a JSON patch.
	patch string
}

// probeName is the ConfigMap with which awaitWebhook finds out whether the API server calls the webhook.
const probeName = "webhook-probe"

// webhookConfiguration starts a webhook, and returns the configuration that sends it the writes of ConfigMaps, Deployments and
// custom resources in the fixture's namespace. kind is Validating or Mutating.
func webhookConfiguration(f *Fixture, kind string, decide func(*admissionv1.AdmissionRequest) verdict) string {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		answer := verdict{denial: probeName}
		if review.Request.Name != probeName {
			answer = decide(review.Request)
		}
		if answer.broken {
			http.Error(w, "the webhook is broken", http.StatusBadGateway)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{
			UID: review.Request.UID, Allowed: answer.denial == "", Result: &metav1.Status{Message: answer.denial},
		}
		if answer.patch != "" {
			review.Response.Patch, review.Response.PatchType = []byte(answer.patch), new(admissionv1.PatchTypeJSONPatch)
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review)
	}))
	f.Cleanup(server.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: %sWebhookConfiguration
metadata: {name: %s}
webhooks:
- name: guard.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  clientConfig: {url: %q, caBundle: %s}
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[2]s}}
  rules:
  - {operations: [CREATE, UPDATE, DELETE], apiGroups: ["", apps, %[5]s], apiVersions: [v1], resources: [configmaps, deployments, widgets]}`,
		kind, f.Namespace, server.URL, base64.StdEncoding.EncodeToString(ca), f.APIGroup())
}

// awaitWebhook waits until the API server has noticed the configuration.
func awaitWebhook(f *Fixture) {
	f.Helper()
	probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: probeName}}
	f.Eventually("the API server calls the webhook", func() bool {
		_, err := Env.Cluster.Client.CoreV1().ConfigMaps(f.Namespace).Create(f.Ctx, probe, metav1.CreateOptions{DryRun: []string{"All"}})
		return err != nil && strings.Contains(err.Error(), "denied the request: "+probeName)
	})
}

// startWebhook is for a webhook that is not a part of the release.
func startWebhook(f *Fixture, kind string, decide func(*admissionv1.AdmissionRequest) verdict) {
	f.Helper()
	f.Create(webhookConfiguration(f, kind, decide))
	awaitWebhook(f)
}
