package e2e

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
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// TestBadInputChangesNothing sends each fault as an install and as an upgrade. Where it has a
// chart, that also has a CRD, which must not be created either.
func TestBadInputChangesNothing(t *testing.T) {
	s := newSite(t)
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	good := s.chartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}"}}`)
	s.named("old").install(good)
	s.named("other").install(s.chartOf(configMap, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: `+s.namespace+`}}`))
	s.create(`{apiVersion: v1, kind: Secret, metadata: {name: by-hand}}`)
	recorder.take()

	with := func(content files) arg {
		content["crds/widget.yaml"] = crd(s.group())
		return chart(s.pack(content))
	}
	template := func(text string) arg { return with(files{"templates/bad.yaml": text}) }
	metadata := func(text string) arg {
		return with(files{"Chart.yaml": "{apiVersion: v2, name: test, version: 1.0.0, " + text + "}"})
	}
	const invalid, precondition = codes.InvalidArgument, codes.FailedPrecondition
	for name, fault := range map[string]struct {
		arg    arg
		code   codes.Code
		reason kdu.Reason
		field  string
		parts  []string
	}{
		"unknown cluster":   {func(r *kdumgrv1.UpgradeRequest) { r.ClusterId = "edge9" }, codes.NotFound, kdu.ClusterNotFound, "", []string{`"edge9"`}},
		"no cluster":        {func(r *kdumgrv1.UpgradeRequest) { r.ClusterId = "" }, invalid, kdu.InvalidArgument, "cluster_id", nil},
		"cluster as a path": {func(r *kdumgrv1.UpgradeRequest) { r.ClusterId = "../edge1" }, invalid, kdu.InvalidArgument, "cluster_id", nil},
		"name in capitals":  {func(r *kdumgrv1.UpgradeRequest) { r.Name = "AMF" }, invalid, kdu.InvalidArgument, "name", []string{"lower-case"}},
		"name as selector":  {func(r *kdumgrv1.UpgradeRequest) { r.Name = "a,owner=helm" }, invalid, kdu.InvalidArgument, "name", nil},
		"long name":         {func(r *kdumgrv1.UpgradeRequest) { r.Name = strings.Repeat("a", 54) }, invalid, kdu.InvalidArgument, "name", []string{"53"}},
		"bad namespace":     {func(r *kdumgrv1.UpgradeRequest) { r.Namespace = "a.b" }, invalid, kdu.InvalidArgument, "namespace", nil},
		"bad label":         {func(r *kdumgrv1.UpgradeRequest) { r.Labels = map[string]string{"$where": "1"} }, invalid, kdu.InvalidArgument, "labels", []string{"$where"}},
		"bad namespace label": {func(r *kdumgrv1.UpgradeRequest) { r.NamespaceLabels = map[string]string{"site": "a b"} },
			invalid, kdu.InvalidArgument, "namespace_labels", []string{"a b"}},
		"negative timeout":   {timeout(-time.Second), invalid, kdu.InvalidArgument, "options.timeout", nil},
		"unknown CRD policy": {func(r *kdumgrv1.UpgradeRequest) { r.Options.Crds = 9 }, invalid, kdu.InvalidArgument, "options.crds", nil},

		"broken YAML": {func(r *kdumgrv1.UpgradeRequest) { set("a=1")(r); values("a: 1\nb: 2\n c: 3")(r) },
			invalid, kdu.InvalidValues, "values[1].yaml", []string{"values[1]", "line 3"}},
		"broken set":       {set("a"), invalid, kdu.InvalidValues, "values[0].set", []string{"key=value"}},
		"empty layer":      {layer(&kdumgrv1.ValuesLayer{}), invalid, kdu.InvalidValues, "values[0]", nil},
		"a mask sent back": {set("db.password=" + kdu.Mask), invalid, kdu.InvalidValues, "values[0].set", []string{"db.password"}},
		"too many values":  {set("a=" + strings.Repeat("x", 5<<20)), invalid, kdu.LimitExceeded, "values", []string{"4MiB"}},
		"schema violation": {with(files{"values.yaml": "amf: {port: high}", "values.schema.json": `{"properties": {"amf": {"properties": {"port": {"type": "integer"}}}}}`}),
			invalid, kdu.SchemaViolation, "values", []string{"amf.port", "want integer"}},
		"subchart's schema violation": {with(files{
			"charts/upf/Chart.yaml": "{apiVersion: v2, name: upf, version: 1.0.0}", "charts/upf/values.schema.json": `{"required": ["dnn"]}`,
		}), invalid, kdu.SchemaViolation, "values", []string{"upf", "dnn"}},
		"subchart's values are no map": {with(files{"charts/upf/Chart.yaml": "{apiVersion: v2, name: upf, version: 1.0.0}", "values.yaml": "upf: 3"}),
			invalid, kdu.InvalidValues, "values", []string{"upf"}},

		"template does not parse": {template("a: 1\n{{ nosuch }}"), invalid, kdu.TemplateError, "", []string{"test/templates/bad.yaml:2", "nosuch"}},
		"template fails":          {template("\n\n{{ .Values.a.b }}"), invalid, kdu.TemplateError, "", []string{"test/templates/bad.yaml:3", ".Values.a.b"}},
		"required value":          {template(`{{ required "give a DNN" .Values.dnn }}`), invalid, kdu.TemplateError, "", []string{"bad.yaml:1", "give a DNN"}},
		"template is no YAML":     {template("a: 1\nb: 2\n c: 3"), invalid, kdu.TemplateError, "", []string{"test/templates/bad.yaml", "line 3"}},
		"object without a kind":   {template("{apiVersion: v1, metadata: {name: a}}"), invalid, kdu.InvalidObject, "", []string{"bad.yaml", "no kind"}},
		"object without a name":   {template("{apiVersion: v1, kind: Secret}"), invalid, kdu.InvalidObject, "", []string{"bad.yaml", "metadata.name"}},
		"object named as a path":  {template("{apiVersion: v1, kind: Secret, metadata: {name: ../a}}"), invalid, kdu.InvalidObject, "", []string{"../a"}},
		"label is no text":        {template("{apiVersion: v1, kind: Secret, metadata: {name: a, labels: {v: 1}}}"), invalid, kdu.InvalidObject, "", []string{`"v"`, "quote"}},
		"object twice":            {template(deployment + "\n---\n" + deployment), invalid, kdu.InvalidObject, "", []string{"Deployment", "twice"}},
		"hook without a kind": {template("{apiVersion: v1, metadata: {name: a, annotations: {helm.sh/hook: 'post-install,post-upgrade'}}}"),
			invalid, kdu.InvalidObject, "", []string{"bad.yaml", "no kind"}},
		"unknown kind": {template("{apiVersion: example.com/v1, kind: Gadget, metadata: {name: a}}"), precondition, kdu.KindNotServed, "", []string{"Gadget", "bad.yaml"}},

		"bytes that are no archive": {chart([]byte("apiVersion: v2\nname: not packed")), invalid, kdu.InvalidChart, "chart.archive", []string{".tgz"}},
		"no bytes":                  {chart(nil), invalid, kdu.InvalidChart, "chart.archive", nil},
		"half an archive":           {chart(good[:len(good)/2]), invalid, kdu.InvalidChart, "chart.archive", nil},
		"archive of no chart":       {chart(s.packFS(fstest.MapFS{"notes.txt": {}})), invalid, kdu.InvalidChart, "chart.archive", []string{"Chart.yaml"}},
		"chart's broken values":     {with(files{"values.yaml": "a: 1\n b: 2"}), invalid, kdu.InvalidChart, "chart.archive", []string{"values.yaml", "line 2"}},
		"library chart":             {metadata("type: library"), invalid, kdu.InvalidChart, "chart.archive", []string{"library"}},
		"missing dependency":        {metadata("dependencies: [{name: mongodb, version: 1.0.0}]"), invalid, kdu.InvalidChart, "chart.archive", []string{"mongodb"}},
		"other Kubernetes version":  {metadata("kubeVersion: '<1.20'"), precondition, kdu.IncompatibleCluster, "", []string{"<1.20", "v1.34"}},

		"another release's object": {template(configMap), precondition, kdu.ObjectNotOwned, "", []string{"ConfigMap " + s.namespace + "/config", `release "other"`}},
		"another release's cluster object": {template(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: ` + s.namespace + `, namespace: x}}`),
			precondition, kdu.ObjectNotOwned, "", []string{"ClusterRole " + s.namespace, `release "other"`}},
		"another release's object as a hook": {template(`{apiVersion: v1, kind: ConfigMap, metadata: {name: config, annotations: {helm.sh/hook: 'post-install,post-upgrade'}}}`),
			precondition, kdu.ObjectNotOwned, "", []string{`release "other"`}},
		"nobody's object": {template(`{apiVersion: v1, kind: Secret, metadata: {name: by-hand}}`), precondition, kdu.ObjectNotOwned, "", []string{"by-hand", "no Helm release"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := *s
			s.T = t
			for _, err := range []error{errOf(s.tryInstall(good, fault.arg)), errOf(s.named("old").tryUpgrade(fault.arg))} {
				require.Equal(t, fault.field, s.refused(err, fault.code, fault.reason, fault.parts...).field)
			}
			require.Empty(t, recorder.take())
		})
	}
	require.Len(t, s.instances(), 2)
}

func TestNameInUseIsRefused(t *testing.T) {
	s := newSite(t)
	recorder := s.newRecorder()
	s = s.register(recorder.kubeconfig)
	archive := s.chartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}"}, data: {a: {{ .Values.a | default "text" }}}}`)
	s.named("ours").install(archive, func(r *kdumgrv1.UpgradeRequest) { r.Labels = map[string]string{"site": "north"} })
	s.named("helms").helm3().install(archive)
	require.Error(t, errOf(s.named("failed").tryInstall(archive, set("a=1"), keepOnFailure)))
	before := s.instances()
	recorder.take()

	for name, state := range map[string]string{"ours": "deployed", "helms": "deployed", "failed": "failed"} {
		s.refused(errOf(s.named(name).tryInstall(archive)), codes.AlreadyExists, kdu.NameInUse, `"`+name+`"`, "revision 1, "+state)
	}
	require.Empty(t, recorder.take())
	requireProtosEqual(t, before, s.instances())
}

// listen serves each connection with handle, and returns the address.
func (s *site) listen(handle func(net.Conn)) string {
	s.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(s, err)
	s.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				handle(conn)
				_ = conn.Close()
			}()
		}
	}()
	return listener.Addr().String()
}

// TestClusterThatDoesNotAnswerIsUnavailable is serial, because it measures the 10 s that callers are promised.
func TestClusterThatDoesNotAnswerIsUnavailable(t *testing.T) {
	s := newSerialSite(t)
	var silent atomic.Bool
	s = s.register(s.behind(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if silent.Load() {
				<-r.Context().Done()
				return
			}
			forward.ServeHTTP(w, r)
		})
	}))
	archive := s.chartOf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}"}}`)
	s.install(archive)
	s.named("second").install(archive)
	silent.Store(true)

	closed, err := lab.cluster.NewProxy(func(forward http.Handler) http.Handler { return forward })
	require.NoError(t, err)
	closed.Close()
	initAt := func(edit func(*api.Config)) func() error {
		req := &kdumgrv1.InitClusterRequest{Kubeconfig: s.kubeconfig(edit)}
		return func() error { return errOf(s.server.InitCluster(s.ctx, req)) }
	}
	start := time.Now()
	var outcomes []func() error
	for _, call := range []func() error{
		func() error { return errOf(s.named("new").tryInstall(archive)) },
		func() error { return errOf(s.tryUpgrade()) },
		func() error { return errOf(s.named("second").tryUninstall()) },
		func() error { return errOf(s.in("").named("unrecorded").tryUninstall()) },
		func() error { return errOf(s.tryStatus()) },
		initAt(withServer(closed.URL())),
		initAt(withServer("https://" + s.listen(func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }))),
		initAt(withServer("https://" + s.listen(func(net.Conn) {}))),
		initAt(func(c *api.Config) { c.Clusters["sandbox"].CertificateAuthorityData = nil }),
	} {
		outcomes = append(outcomes, inBackground(call))
	}
	for _, outcome := range outcomes {
		s.refused(outcome(), codes.Unavailable, kdu.ClusterUnreachable, "https://127.0.0.1:")
	}
	require.Less(t, time.Since(start), 10*time.Second)

	silent.Store(false)
	require.Len(t, s.instances(), 2)
	require.Equal(t, "1 deployed", s.named("second").history())
	s.upgrade()
}

func TestServerThatIsNoClusterIsRefused(t *testing.T) {
	s := newSite(t)
	var followed atomic.Bool
	elsewhere := s.listen(func(net.Conn) { followed.Store(true) })
	for _, handler := range []http.Handler{
		http.NotFoundHandler(),
		http.RedirectHandler("https://"+elsewhere, http.StatusFound),
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>a login page</html>") }),
	} {
		kubeconfig := s.behind(func(http.Handler) http.Handler { return handler })
		_, err := s.server.InitCluster(s.ctx, &kdumgrv1.InitClusterRequest{ClusterId: s.namespace, Kubeconfig: kubeconfig})
		s.refused(err, codes.Unavailable, kdu.ClusterUnreachable, "no Kubernetes API server")
	}
	require.False(t, followed.Load())
	s.refused(errOf(s.server.GetCluster(s.ctx, &kdumgrv1.GetClusterRequest{ClusterId: s.namespace})), codes.NotFound, kdu.ClusterNotFound)
}
