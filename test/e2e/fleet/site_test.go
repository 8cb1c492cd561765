package fleet

import (
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// site is a cluster id that reaches the shared control plane through a proxy of its own, and has a namespace of its own.
type site struct {
	*Fixture
	*Recorder
	// offline makes the proxy drop each request. With dropsAtWrite, the site goes offline when a ConfigMap is next written.
	offline, dropsAtWrite atomic.Bool
}

// cutOffTimeout is how long a change tries to reach a site that has dropped. The next attempt must end within it on a busy machine,
// so those tests' charts have no pods to wait for.
const cutOffTimeout = "options: {timeout: 12s}"

// addSite registers a site with the label tier=edge, and with the other labels, which are written as "key=value".
func (e *edge) addSite(id string, labels ...string) *site {
	e.Helper()
	s := &site{Fixture: e.InNamespace(e.Namespace + "-" + id)}
	s.ClusterID = id
	s.Recorder = e.NewRecorderBehind(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			isWrite := req.Method != http.MethodGet && strings.Contains(req.URL.Path, "/configmaps") && !req.URL.Query().Has("dryRun")
			if isWrite && s.dropsAtWrite.CompareAndSwap(true, false) {
				s.offline.Store(true)
			}
			if s.offline.Load() {
				panic(http.ErrAbortHandler)
			}
			forward.ServeHTTP(w, req)
		})
	})
	config, err := clientcmd.Load([]byte(s.Recorder.Kubeconfig))
	require.NoError(e, err)
	config.Contexts[sandbox.Entry].Namespace = s.Namespace
	kubeconfig, err := clientcmd.Write(*config)
	require.NoError(e, err)
	e.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: id, Kubeconfig: string(kubeconfig), Labels: parseLabels(append(labels, "tier=edge"))})
	s.TakeWrites()
	return s
}

func parseLabels(pairs []string) map[string]string {
	labels := map[string]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		labels[key] = value
	}
	return labels
}

func (s *site) label(pairs ...string) {
	s.Helper()
	require.NoError(s, ErrOf(s.Server.LabelCluster(s.Ctx, &kdumgrv1.LabelClusterRequest{ClusterId: s.ClusterID, Labels: parseLabels(pairs)})))
}

func (s *site) value() string { return s.ConfigMap("config")["value"] }
