package lifecycle

import (
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// TestBadInputChangesNothing sends each fault as an install and as an upgrade. If a fault brings its own
// chart, that chart also has a CRD, which must not be created either.
func TestBadInputChangesNothing(t *testing.T) {
	f := NewFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	good := f.ChartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}"}}`)
	f.Named("old").Install(good)
	f.Named("other").Install(f.ChartOf(ConfigMap,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: `+f.Namespace+`}}`))
	f.Create(`{apiVersion: v1, kind: Secret, metadata: {name: by-hand}}`)
	recorder.TakeWrites()

	with := func(content Files) Option {
		content["crds/widget.yaml"] = CRD(f.APIGroup())
		return Chart(f.Pack(content))
	}
	template := func(text string) Option { return with(Files{"templates/bad.yaml": text}) }
	metadata := func(text string) Option {
		return with(Files{"Chart.yaml": "{apiVersion: v2, name: test, version: 1.0.0, " + text + "}"})
	}
	const invalid, precondition = codes.InvalidArgument, codes.FailedPrecondition
	for name, fault := range map[string]struct {
		arg    Option
		code   codes.Code
		reason kdu.Reason
		field  string
		parts  []string
	}{
		"unknown cluster": {func(r *kdumgrv1.UpgradeRequest) { r.ClusterId = "edge9" },
			codes.NotFound, kdu.ClusterNotFound, "", []string{`"edge9"`}},
		"no cluster": {func(r *kdumgrv1.UpgradeRequest) { r.ClusterId = "" }, invalid, kdu.InvalidArgument, "cluster_id", nil},
		"cluster as a path": {func(r *kdumgrv1.UpgradeRequest) { r.ClusterId = "../edge1" },
			invalid, kdu.InvalidArgument, "cluster_id", nil},
		"name in capitals": {func(r *kdumgrv1.UpgradeRequest) { r.Name = "AMF" }, invalid, kdu.InvalidArgument, "name",
			[]string{"lower-case"}},
		"name as selector": {func(r *kdumgrv1.UpgradeRequest) { r.Name = "a,owner=helm" }, invalid, kdu.InvalidArgument, "name", nil},
		"long name": {func(r *kdumgrv1.UpgradeRequest) { r.Name = strings.Repeat("a", 54) }, invalid, kdu.InvalidArgument,
			"name", []string{"53"}},
		"bad namespace": {func(r *kdumgrv1.UpgradeRequest) { r.Namespace = "a.b" }, invalid, kdu.InvalidArgument, "namespace", nil},
		"bad label": {func(r *kdumgrv1.UpgradeRequest) { r.Labels = map[string]string{"$where": "1"} },
			invalid, kdu.InvalidArgument, "labels", []string{"$where"}},
		"bad namespace label": {func(r *kdumgrv1.UpgradeRequest) { r.NamespaceLabels = map[string]string{"site": "a b"} },
			invalid, kdu.InvalidArgument, "namespace_labels", []string{"a b"}},
		"negative timeout":   {Timeout(-time.Second), invalid, kdu.InvalidArgument, "options.timeout", nil},
		"unknown CRD policy": {func(r *kdumgrv1.UpgradeRequest) { r.Options.Crds = 9 }, invalid, kdu.InvalidArgument, "options.crds", nil},

		"broken YAML": {func(r *kdumgrv1.UpgradeRequest) { Set("a=1")(r); Values("a: 1\nb: 2\n c: 3")(r) },
			invalid, kdu.InvalidValues, "values[1].yaml", []string{"values[1]", "line 3"}},
		"broken set":       {Set("a"), invalid, kdu.InvalidValues, "values[0].set", []string{"key=value"}},
		"empty layer":      {Layer(&kdumgrv1.ValuesLayer{}), invalid, kdu.InvalidValues, "values[0]", nil},
		"a mask sent back": {Set("db.password=" + kdu.Mask), invalid, kdu.InvalidValues, "values[0].set", []string{"db.password"}},
		"too many values":  {Set("a=" + strings.Repeat("x", 5<<20)), invalid, kdu.LimitExceeded, "values", []string{"4MiB"}},
		"schema violation": {with(Files{"values.yaml": "amf: {port: high}",
			"values.schema.json": `{"properties": {"amf": {"properties": {"port": {"type": "integer"}}}}}`}),
			invalid, kdu.SchemaViolation, "values", []string{"amf.port", "want integer"}},
		"subchart's schema violation": {with(Files{
			"charts/upf/Chart.yaml":         "{apiVersion: v2, name: upf, version: 1.0.0}",
			"charts/upf/values.schema.json": `{"required": ["dnn"]}`,
		}), invalid, kdu.SchemaViolation, "values", []string{"upf", "dnn"}},
		"subchart's values are no map": {with(Files{"charts/upf/Chart.yaml": "{apiVersion: v2, name: upf, version: 1.0.0}",
			"values.yaml": "upf: 3"}),
			invalid, kdu.InvalidValues, "values", []string{"upf"}},

		"template does not parse": {template("a: 1\n{{ nosuch }}"), invalid, kdu.TemplateError, "",
			[]string{"test/templates/bad.yaml:2", "nosuch"}},
		"template fails": {template("\n\n{{ .Values.a.b }}"), invalid, kdu.TemplateError, "",
			[]string{"test/templates/bad.yaml:3", ".Values.a.b"}},
		"required value": {template(`{{ required "give a DNN" .Values.dnn }}`), invalid, kdu.TemplateError, "",
			[]string{"bad.yaml:1", "give a DNN"}},
		"template is no YAML": {template("a: 1\nb: 2\n c: 3"), invalid, kdu.TemplateError, "",
			[]string{"test/templates/bad.yaml", "line 3"}},
		"object without a kind": {template("{apiVersion: v1, metadata: {name: a}}"), invalid, kdu.InvalidObject, "",
			[]string{"bad.yaml", "no kind"}},
		"object without a name": {template("{apiVersion: v1, kind: Secret}"), invalid, kdu.InvalidObject, "",
			[]string{"bad.yaml", "metadata.name"}},
		"object named as a path": {template("{apiVersion: v1, kind: Secret, metadata: {name: ../a}}"), invalid, kdu.InvalidObject,
			"", []string{"../a"}},
		"label is no text": {template("{apiVersion: v1, kind: Secret, metadata: {name: a, labels: {v: 1}}}"),
			invalid, kdu.InvalidObject, "", []string{`"v"`, "quote"}},
		"object twice": {template(Deployment + "\n---\n" + Deployment), invalid, kdu.InvalidObject, "",
			[]string{"Deployment", "twice"}},
		"hook without a kind": {template("{apiVersion: v1, metadata: {name: a, annotations: {helm.sh/hook: 'post-install,post-upgrade'}}}"),
			invalid, kdu.InvalidObject, "", []string{"bad.yaml", "no kind"}},
		"unknown kind": {template("{apiVersion: example.com/v1, kind: Gadget, metadata: {name: a}}"), precondition, kdu.KindNotServed, "",
			[]string{"Gadget", "bad.yaml"}},

		"bytes that are no archive": {Chart([]byte("apiVersion: v2\nname: not packed")), invalid, kdu.InvalidChart,
			"chart.archive", []string{".tgz"}},
		"no bytes":        {Chart(nil), invalid, kdu.InvalidChart, "chart.archive", nil},
		"half an archive": {Chart(good[:len(good)/2]), invalid, kdu.InvalidChart, "chart.archive", nil},
		"archive of no chart": {Chart(f.PackFS(fstest.MapFS{"notes.txt": {}})), invalid, kdu.InvalidChart, "chart.archive",
			[]string{"Chart.yaml"}},
		"chart's broken values": {with(Files{"values.yaml": "a: 1\n b: 2"}), invalid, kdu.InvalidChart, "chart.archive",
			[]string{"values.yaml", "line 2"}},
		"library chart": {metadata("type: library"), invalid, kdu.InvalidChart, "chart.archive", []string{"library"}},
		"missing dependency": {metadata("dependencies: [{name: mongodb, version: 1.0.0}]"), invalid, kdu.InvalidChart,
			"chart.archive", []string{"mongodb"}},
		"other Kubernetes version": {metadata("kubeVersion: '<1.20'"), precondition, kdu.IncompatibleCluster, "",
			[]string{"<1.20", "v1.34"}},

		"another release's object": {template(ConfigMap), precondition, kdu.ObjectNotOwned, "",
			[]string{"ConfigMap " + f.Namespace + "/config", `release "other"`}},
		"another release's cluster object": {template(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: ` +
			f.Namespace + `, namespace: x}}`),
			precondition, kdu.ObjectNotOwned, "", []string{"ClusterRole " + f.Namespace, `release "other"`}},
		"another release's object as a hook": {template(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config, ` +
			`annotations: {helm.sh/hook: 'post-install,post-upgrade'}}}`),
			precondition, kdu.ObjectNotOwned, "", []string{`release "other"`}},
		"nobody's object": {template(`{apiVersion: v1, kind: Secret, metadata: {name: by-hand}}`), precondition, kdu.ObjectNotOwned, "",
			[]string{"by-hand", "no Helm release"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := *f
			f.T = t
			for _, err := range []error{ErrOf(f.TryInstall(good, fault.arg)), ErrOf(f.Named("old").TryUpgrade(fault.arg))} {
				require.Equal(t, fault.field, f.RequireError(err, fault.code, fault.reason, fault.parts...).Field)
			}
			require.Empty(t, recorder.TakeWrites())
		})
	}
	require.Len(t, f.Instances(), 2)
}

func TestNameInUseIsRefused(t *testing.T) {
	f := NewFixture(t)
	recorder := f.NewRecorder()
	f = f.RegisterCluster(recorder.Kubeconfig)
	archive := f.ChartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}"}, ` +
		`data: {a: {{ .Values.a | default "text" }}}}`)
	f.Named("ours").Install(archive, func(r *kdumgrv1.UpgradeRequest) { r.Labels = map[string]string{"site": "north"} })
	f.Named("helms").Helm3().Install(archive)
	require.Error(t, ErrOf(f.Named("failed").TryInstall(archive, Set("a=1"), KeepOnFailure)))
	before := f.Instances()
	recorder.TakeWrites()

	for name, state := range map[string]string{"ours": "deployed", "helms": "deployed", "failed": "failed"} {
		f.RequireError(ErrOf(f.Named(name).TryInstall(archive)), codes.AlreadyExists, kdu.NameInUse, `"`+name+`"`, "revision 1, "+state)
	}
	require.Empty(t, recorder.TakeWrites())
	RequireProtosEqual(t, before, f.Instances())
}

func TestServerThatIsNoClusterIsRefused(t *testing.T) {
	f := NewFixture(t)
	var followed atomic.Bool
	elsewhere := f.ListenTCP(func(net.Conn) { followed.Store(true) })
	for _, handler := range []http.Handler{
		http.NotFoundHandler(),
		http.RedirectHandler("https://"+elsewhere, http.StatusFound),
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>a login page</html>") }),
	} {
		kubeconfig := f.Proxy(func(http.Handler) http.Handler { return handler })
		_, err := f.Server.InitCluster(f.Ctx, &kdumgrv1.InitClusterRequest{ClusterId: f.Namespace, Kubeconfig: kubeconfig})
		f.RequireError(err, codes.Unavailable, kdu.ClusterUnreachable, "not a Kubernetes API server")
	}
	require.False(t, followed.Load())
	f.RequireError(ErrOf(f.Server.GetCluster(f.Ctx, &kdumgrv1.GetClusterRequest{ClusterId: f.Namespace})),
		codes.NotFound, kdu.ClusterNotFound)
}
