package sandbox

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// No container runs here, so a pod's annotations say what its containers have logged.
// An annotation's key is one of these prefixes, followed by the container's name.
const (
	LogAnnotation         = "log.sandbox.kdumgr/"
	PreviousLogAnnotation = "previous-log.sandbox.kdumgr/"
)

// startKubelet serves the only kubelet endpoint that the API server needs for logs, and returns its port.
func (s *Sandbox) startKubelet(c *Cluster) (int, error) {
	pair, err := tls.X509KeyPair(c.Config.CertData, c.Config.KeyData)
	if err != nil {
		return 0, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", c.serveLog)
	server := httptest.NewUnstartedServer(mux)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	server.StartTLS()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, server.Config.Close)
	address, _ := server.Listener.Addr().(*net.TCPAddr)
	return address.Port, nil
}

// serveLog serves a container's log. The lines' timestamps begin at the pod's creation, and are a microsecond apart.
func (c *Cluster) serveLog(w http.ResponseWriter, r *http.Request) {
	query, annotation := r.URL.Query(), LogAnnotation
	if query.Get("previous") == "true" {
		annotation = PreviousLogAnnotation
	}
	for sent := -1; ; time.Sleep(50 * time.Millisecond) {
		pod, err := c.Client.CoreV1().Pods(r.PathValue("namespace")).Get(r.Context(), r.PathValue("pod"), metav1.GetOptions{})
		if err != nil {
			// Once the response has begun, the pod's end is the end of its log.
			if sent < 0 {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			}
			return
		}
		lines := strings.FieldsFunc(pod.Annotations[annotation+r.PathValue("container")], func(r rune) bool { return r == '\n' })
		if tail, err := strconv.Atoi(query.Get("tailLines")); sent < 0 && err == nil {
			sent = len(lines) - tail
		}
		for sent = max(sent, 0); sent < len(lines); sent++ {
			if query.Get("timestamps") == "true" {
				_, _ = fmt.Fprint(w, pod.CreationTimestamp.Add(time.Duration(sent)*time.Microsecond).UTC().Format(time.RFC3339Nano), " ")
			}
			_, _ = fmt.Fprintln(w, lines[sent])
		}
		if http.NewResponseController(w).Flush() != nil || query.Get("follow") != "true" {
			return
		}
	}
}
