package e2e

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kdumgr/kdumgr/internal/sandbox"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// crashChart has a hook that takes time, one that stays and one that can fail, a password that every
// rendering makes anew, and an object that an upgrade can prune.
const crashChart = `
{{- $password := randAlphaNum 20 }}
{{- $hook := "helm.sh/hook: 'pre-install,pre-upgrade,pre-rollback,pre-delete', helm.sh/hook-delete-policy: 'before-hook-creation,hook-succeeded'" }}
apiVersion: v1
kind: Pod
metadata: {name: migrate, annotations: { {{- $hook -}} }}
spec: {restartPolicy: Never, containers: [{name: main, image: "registry.invalid/migrate:1"}]}
---
{apiVersion: v1, kind: Secret, metadata: {name: password}, data: {password: {{ b64enc $password }}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: "only-in-{{ .Values.value }}"}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: announce, annotations: {helm.sh/hook: "post-install,post-upgrade,post-rollback,post-delete"}}
data: {password: {{ $password }}}
{{- if .Values.broken }}
---
apiVersion: v1
kind: Pod
metadata: {name: check, annotations: {helm.sh/hook: "post-install,post-upgrade", helm.sh/hook-weight: "1", helm.sh/hook-delete-policy: hook-failed}}
spec: {restartPolicy: Never, containers: [{name: main, image: "registry.invalid/check:fails"}]}
{{- end }}
---` + deployment + `
      hostname: {{ .Values.value }}`

// killer kills a server at one of its writes. It counts those that take effect, one at a time.
type killer struct {
	mu     sync.Mutex
	victim *sandbox.Server
	// left is how many more writes land before the kill, and lands whether the last of them is the fatal one.
	left  int
	lands bool
}

func (k *killer) arm(victim *sandbox.Server, landed int, lands bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.victim, k.left, k.lands = victim, landed, lands
}

func (k *killer) wrap(forward http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			forward.ServeHTTP(w, r)
			return
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		answer := httptest.NewRecorder()
		if k.victim == nil || k.left > 0 {
			forward.ServeHTTP(answer, r)
			if answer.Code < http.StatusMultipleChoices {
				k.left--
			}
			if k.victim == nil || k.left > 0 || !k.lands {
				replay(w, answer)
				return
			}
		}
		_ = k.victim.Signal(syscall.SIGKILL)
		_ = k.victim.Wait()
		k.victim = nil
	})
}

func replay(w http.ResponseWriter, answer *httptest.ResponseRecorder) {
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = answer.Body.WriteTo(w)
}

// aftermath is all that must not depend on whether a server died.
type aftermath struct {
	Error, Undo, History, Recorded string
	ObjectWrites, Objects          []string
}

func TestCrashAtEveryWrite(t *testing.T) {
	t.Parallel()
	type story struct {
		installed bool
		call      func(s *site, archive []byte, args ...arg) error
	}
	install := func(args ...arg) func(*site, []byte, ...arg) error {
		return func(s *site, archive []byte, more ...arg) error {
			return errOf(s.tryInstall(archive, slices.Concat(args, more)...))
		}
	}
	upgrade := func(args ...arg) func(*site, []byte, ...arg) error {
		return func(s *site, _ []byte, more ...arg) error { return errOf(s.tryUpgrade(slices.Concat(args, more)...)) }
	}
	for name, story := range map[string]story{
		"install":        {false, install(set("value=one"))},
		"undone install": {false, install(set("value=one,broken=true"))},
		"upgrade":        {true, upgrade(set("value=two"))},
		"undone upgrade": {true, upgrade(set("value=two,broken=true"))},
		"rollback":       {true, func(s *site, _ []byte, args ...arg) error { return errOf(s.tryRollback(0, args...)) }},
		"uninstall":      {true, func(s *site, _ []byte, args ...arg) error { return errOf(s.tryUninstall(args...)) }},
	} {
		// play kills the server after so many writes, or with -1 never.
		play := func(s *site, landed int, lands bool) (aftermath, int) {
			data, k := "--data-dir="+s.TempDir(), &killer{}
			recorder := s.newRecorderBehind(k.wrap)
			s = s.on(s.startServer(data)).register(recorder.kubeconfig)
			archive := s.chartOf(crashChart)
			s.create()
			s.eventually("pods can be created", func() bool { return s.get("ServiceAccount", "default") != nil })
			if story.installed {
				s.install(archive, set("value=one"), skipWait)
			}
			if name == "rollback" {
				s.upgrade(set("value=two"), skipWait, skipHooks)
			}
			recorder.take()
			if landed >= 0 {
				k.arm(s.server, landed, lands)
				require.Error(s, story.call(s, archive, requestID("the one")))
				require.ErrorContains(s, s.server.Wait(), "killed")
				s = s.on(s.startServer(data))
			}
			err := story.call(s, archive, requestID("the one"))
			writes := recorder.take()
			return s.aftermath(err, writes), len(writes)
		}
		t.Run(name, func(t *testing.T) {
			undisturbed, writes := play(newSite(t), -1, false)
			t.Logf("%d writes: %+v", writes, undisturbed)
			require.GreaterOrEqual(t, writes, 8)
			require.Equal(t, strings.HasPrefix(name, "undone"), undisturbed.Undo == "UNDO_STATE_SUCCEEDED", undisturbed.Error)
			for write := 1; write <= writes; write++ {
				for when, lands := range map[string]bool{"before": false, "after": true} {
					t.Run(fmt.Sprint(when, write), func(t *testing.T) {
						landed := write - 1
						if lands {
							landed = write
						}
						disturbed, _ := play(newSite(t), landed, lands)
						require.Equal(t, undisturbed, disturbed)
					})
				}
			}
		})
	}
}

func (s *site) aftermath(err error, writes []string) aftermath {
	s.Helper()
	operations, listErr := s.server.ListOperations(s.ctx, &kdumgrv1.ListOperationsRequest{Name: s.name})
	require.NoError(s, listErr)
	require.Equal(s, "the one", operations.GetOperations()[0].GetRequestId())
	require.NotContains(s, fmt.Sprint(operations.GetOperations()[1:]), "the one")
	out := aftermath{
		Error:        strings.ReplaceAll(status.Convert(err).Message(), s.namespace, "NAMESPACE"),
		Undo:         operations.GetOperations()[0].GetUndo().String(),
		History:      s.history(),
		ObjectWrites: slices.DeleteFunc(slices.Clone(writes), func(write string) bool { return strings.Contains(write, recordPrefix) }),
	}
	for _, instance := range s.instances() {
		out.Recorded += fmt.Sprint(instance.GetRevision(), instance.GetState(), instance.GetDescription(), instance.GetChartDigest())
	}
	for _, kind := range []string{"Secret", "ConfigMap", "Deployment.apps", "Pod"} {
		list, err := s.kind(kind).List(s.ctx, metav1.ListOptions{LabelSelector: "!app"})
		require.NoError(s, err)
		for _, object := range list.Items {
			if object.GetName() != "kube-root-ca.crt" {
				out.Objects = append(out.Objects, kind+"/"+object.GetName())
			}
		}
	}
	if out.History != "" {
		// The record, the Secret and the hook that ran last all come from one rendering.
		password := s.secret("password", "password")
		require.Equal(s, password, s.config("announce")["password"])
		revealed, err := s.server.Status(s.ctx, &kdumgrv1.StatusRequest{ClusterId: s.cluster, Name: s.name, IncludeManifest: true, RevealSecrets: true})
		require.NoError(s, err)
		require.Contains(s, revealed.GetManifest()[0], base64.StdEncoding.EncodeToString([]byte(password)))
	}
	return out
}
