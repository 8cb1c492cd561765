package durability

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// crashChart has three hooks: a pod that must be awaited, a ConfigMap that is never deleted, and a pod that fails
// if the value `broken` is set. It also has a password that is new in each render, and an object that an upgrade can prune.
const crashChart = `
{{- $password := randAlphaNum 20 }}
apiVersion: v1
kind: Pod
metadata:
  name: migrate
  annotations:
    helm.sh/hook: pre-install,pre-upgrade,pre-rollback,pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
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
metadata:
  name: check
  annotations: {helm.sh/hook: "post-install,post-upgrade", helm.sh/hook-weight: "1", helm.sh/hook-delete-policy: hook-failed}
spec: {restartPolicy: Never, containers: [{name: main, image: "registry.invalid/check:fails"}]}
{{- end }}
---` + Deployment + `
      hostname: {{ .Values.value }}`

// outcome is everything that must be the same whether or not a server crashed.
type outcome struct {
	Error, Undo, History, Recorded string
	ObjectWrites, Objects          []string
}

// crashPoint is the moment just before or just after one of an operation's writes to the cluster. Writes count from 1.
type crashPoint struct {
	write int
	after bool
}

func (p crashPoint) String() string {
	if p.after {
		return fmt.Sprint("after", p.write)
	}
	return fmt.Sprint("before", p.write)
}

// successfulWrites is how many writes take effect before the crash.
func (p crashPoint) successfulWrites() int {
	if p.after {
		return p.write
	}
	return p.write - 1
}

// TestCrashAtEveryWrite runs each scenario once without a crash, and then once for each crash point.
// Unless Full is true, it takes a sample of each scenario's crash points.
func TestCrashAtEveryWrite(t *testing.T) {
	t.Parallel()
	type scenario struct {
		installed bool
		call      func(f *Fixture, archive []byte, opts ...Option) error
	}
	install := func(opts ...Option) func(*Fixture, []byte, ...Option) error {
		return func(f *Fixture, archive []byte, more ...Option) error {
			return ErrOf(f.TryInstall(archive, slices.Concat(opts, more)...))
		}
	}
	upgrade := func(opts ...Option) func(*Fixture, []byte, ...Option) error {
		return func(f *Fixture, _ []byte, more ...Option) error {
			return ErrOf(f.TryUpgrade(slices.Concat(opts, more)...))
		}
	}
	for name, scenario := range map[string]scenario{
		"install":        {false, install(Set("value=one"))},
		"undone install": {false, install(Set("value=one,broken=true"))},
		"upgrade":        {true, upgrade(Set("value=two"))},
		"undone upgrade": {true, upgrade(Set("value=two,broken=true"))},
		"rollback":       {true, func(f *Fixture, _ []byte, opts ...Option) error { return ErrOf(f.TryRollback(0, opts...)) }},
		"uninstall":      {true, func(f *Fixture, _ []byte, opts ...Option) error { return ErrOf(f.TryUninstall(opts...)) }},
	} {
		// play runs the scenario, and returns its outcome and its number of writes. With a nil crash the server is not killed.
		play := func(f *Fixture, crash *crashPoint) (outcome, int) {
			data, k := "--data-dir="+f.TempDir(), &Killer{}
			recorder := f.NewRecorderBehind(k.Wrap)
			f = f.OnServer(f.StartServer(data)).RegisterCluster(recorder.Kubeconfig)
			archive := f.ChartOf(crashChart)
			f.CreateNamespaceForPods()
			if scenario.installed {
				f.Install(archive, Set("value=one"), SkipWait)
			}
			if name == "rollback" {
				f.Upgrade(Set("value=two"), SkipWait, SkipHooks)
			}
			recorder.TakeWrites()
			if crash != nil {
				k.Arm(f.Server, crash.successfulWrites(), crash.after)
				require.Error(f, scenario.call(f, archive, RequestID("the one")))
				require.ErrorContains(f, f.Server.Wait(), "killed")
				f = f.OnServer(f.StartServer(data))
			}
			err := scenario.call(f, archive, RequestID("the one"))
			writes := recorder.TakeWrites()
			return readOutcome(f, err, writes), len(writes)
		}
		t.Run(name, func(t *testing.T) {
			undisturbed, writes := play(NewFixture(t), nil)
			t.Logf("%d writes: %+v", writes, undisturbed)
			require.GreaterOrEqual(t, writes, 8)
			require.Equal(t, strings.HasPrefix(name, "undone"), undisturbed.Undo == "UNDO_STATE_SUCCEEDED", undisturbed.Error)
			var points []crashPoint
			for write := 1; write <= writes; write++ {
				points = append(points, crashPoint{write, false}, crashPoint{write, true})
			}
			for _, point := range Sample(t, 2, points) {
				t.Run(point.String(), func(t *testing.T) {
					disturbed, _ := play(NewFixture(t), &point)
					require.Equal(t, undisturbed, disturbed)
				})
			}
		})
	}
}

func readOutcome(f *Fixture, err error, writes []string) outcome {
	f.Helper()
	operations, listErr := f.Server.ListOperations(f.Ctx, &kdumgrv1.ListOperationsRequest{Name: f.Release})
	require.NoError(f, listErr)
	require.Equal(f, "the one", operations.GetOperations()[0].GetRequestId())
	require.NotContains(f, fmt.Sprint(operations.GetOperations()[1:]), "the one")
	out := outcome{
		Error:        strings.ReplaceAll(status.Convert(err).Message(), f.Namespace, "NAMESPACE"),
		Undo:         operations.GetOperations()[0].GetUndo().String(),
		History:      f.History(),
		ObjectWrites: slices.DeleteFunc(slices.Clone(writes), func(write string) bool { return strings.Contains(write, RecordPrefix) }),
	}
	for _, instance := range f.Instances() {
		out.Recorded += fmt.Sprint(instance.GetRevision(), instance.GetState(), instance.GetDescription(), instance.GetChartDigest())
	}
	for _, kind := range []string{"Secret", "ConfigMap", "Deployment.apps", "Pod"} {
		list, err := f.Resource(kind).List(f.Ctx, metav1.ListOptions{LabelSelector: "!app"})
		require.NoError(f, err)
		for _, object := range list.Items {
			if object.GetName() != "kube-root-ca.crt" {
				out.Objects = append(out.Objects, kind+"/"+object.GetName())
			}
		}
	}
	if out.History != "" {
		// The record, the Secret and the hook that ran last all come from the same render.
		password := f.Secret("password", "password")
		require.Equal(f, password, f.ConfigMap("announce")["password"])
		revealed, err := f.Server.Status(f.Ctx,
			&kdumgrv1.StatusRequest{ClusterId: f.ClusterID, Name: f.Release, IncludeManifest: true, RevealSecrets: true})
		require.NoError(f, err)
		require.Contains(f, revealed.GetManifest()[0], base64.StdEncoding.EncodeToString([]byte(password)))
	}
	return out
}
