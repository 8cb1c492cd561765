package console

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// withConsole returns a fixture on a new server that has the console, and no policy.
func withConsole(f *Fixture, args ...string) *Fixture {
	f.Helper()
	return f.OnServer(f.StartServer(append(args, "--http-listen=127.0.0.1:0")...))
}

// site is a cluster id that reaches the shared control plane through a proxy, and has a namespace of its own.
type site struct {
	*Fixture
	*Recorder
	// offline makes the proxy drop each request, and silent makes it answer none.
	offline, silent atomic.Bool
}

// addSite registers a site with labels that are written as "key=value".
func addSite(f *Fixture, id string, labels ...string) *site {
	f.Helper()
	s := &site{Fixture: f.InNamespace(f.Namespace + "-" + id)}
	s.ClusterID = id
	s.Recorder = f.NewRecorderBehind(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			switch {
			case s.offline.Load():
				panic(http.ErrAbortHandler)
			case s.silent.Load():
				<-req.Context().Done()
			default:
				forward.ServeHTTP(w, req)
			}
		})
	})
	config, err := clientcmd.Load([]byte(s.Recorder.Kubeconfig))
	require.NoError(f, err)
	config.Contexts[sandbox.Entry].Namespace = s.Namespace
	kubeconfig, err := clientcmd.Write(*config)
	require.NoError(f, err)
	req := &kdumgrv1.InitClusterRequest{ClusterId: id, Kubeconfig: string(kubeconfig), Labels: map[string]string{}}
	for _, label := range labels {
		key, value, _ := strings.Cut(label, "=")
		req.Labels[key] = value
	}
	f.InitCluster(req)
	return s
}

func (s *site) page() string {
	return fmt.Sprintf("/instances/%s/%s/%s", s.ClusterID, s.Namespace, s.Release)
}

// applyFleet applies a request that is written in YAML.
func applyFleet(f *Fixture, chart []byte, request string) {
	f.Helper()
	text, err := yaml.YAMLToJSON([]byte(request))
	require.NoError(f, err)
	req := &kdumgrv1.ApplyFleetRequest{}
	require.NoError(f, protojson.Unmarshal(text, req))
	req.Chart = Archive(chart)
	require.NoError(f, ErrOf(f.Server.ApplyFleet(f.Ctx, req)))
}

// getFleet returns the fleet that upfFleet names.
func getFleet(f *Fixture) *kdumgrv1.Fleet {
	f.Helper()
	resp, err := f.Server.GetFleet(f.Ctx, &kdumgrv1.GetFleetRequest{Name: "upf"})
	require.NoError(f, err)
	return resp.GetFleet()
}

func awaitFleet(f *Fixture, state kdumgrv1.FleetState) {
	f.Helper()
	f.Eventually("the fleet is "+state.String(), func() bool { return getFleet(f).GetState() == state })
}

// applyFailingStack returns the id of a stack's operation in which db was installed, udr has failed, and udm was skipped.
func applyFailingStack(s *site) string {
	s.Helper()
	f := s.ForStack()
	req := f.StackRequest(f.App("db", nil), f.App("udr", After("db"), Set("broken=true")), f.App("udm", After("udr")))
	req.Async = true
	id := f.ApplyStack(req).GetOperation().GetId()
	f.AwaitEnd(id)
	return id
}

// awaitUpdate is AwaitText that does not wait for the page's timer. A page updates at once when the browser comes online.
func awaitUpdate(b *Browser, selector, text string) {
	b.Await(fmt.Sprintf(`document.querySelector(%q)?.innerText.includes(%q) || !dispatchEvent(new Event("online"))`, selector, text))
}

// requireText requires that an element shows each of the texts.
func requireText(f *Fixture, b *Browser, selector string, texts ...string) {
	f.Helper()
	shown := b.Text(selector)
	for _, text := range texts {
		require.Contains(f, shown, text)
	}
}

// textsOf returns the text of each element that a selector matches.
func textsOf(b *Browser, selector string) []string {
	return Evaluate[[]string](b, fmt.Sprintf(`[...document.querySelectorAll(%q)].map(element => element.innerText.trim())`, selector))
}

// sendTwice sends a plan's form twice at once, which a browser need not do for a double click. It returns the two pages' addresses.
func sendTwice(b *Browser) []string {
	return Evaluate[[]string](b, `(form => Promise.all([1, 2].map(() =>
		fetch(form.action, {method: "POST", body: new URLSearchParams(new FormData(form))}).then(response => response.url)
	)))(document.getElementById("confirm"))`)
}
