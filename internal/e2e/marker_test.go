package e2e

import (
	"context"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/kdumgr/kdumgr/internal/access"
	"github.com/kdumgr/kdumgr/internal/mongodb"
	"github.com/kdumgr/kdumgr/internal/seal"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const marker = "Zq7plantedSecretXw3"

// hasMarker also finds it in base64, wherever it lies within the encoded text.
func hasMarker(text string) bool {
	return strings.Contains(text, marker) || slices.ContainsFunc([]string{marker[:18], marker[1:19], marker[2:17]}, func(part string) bool {
		return strings.Contains(text, base64.StdEncoding.EncodeToString([]byte(part)))
	})
}

// transcript is all that a client was told, by method.
type transcript struct {
	mu     sync.Mutex
	told   map[string]string
	passed map[string]bool
}

func (t *transcript) note(method string, reply any, err error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	message, _ := reply.(proto.Message)
	t.told[method] += fmt.Sprintln(message, status.Convert(err).Proto())
	t.passed[method] = t.passed[method] || err == nil
	return err
}

type transcribed struct {
	grpc.ClientStream
	note func(any, error) error
}

func (s transcribed) RecvMsg(reply any) error { return s.note(reply, s.ClientStream.RecvMsg(reply)) }

func (s *site) transcribe() (*site, *transcript) {
	t := &transcript{told: map[string]string{}, passed: map[string]bool{}}
	server, err := s.server.Connect(
		grpc.WithUnaryInterceptor(func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, call grpc.UnaryInvoker, options ...grpc.CallOption) error {
			return t.note(method, reply, call(ctx, method, req, reply, conn, options...))
		}),
		grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
			stream, err := open(ctx, desc, conn, method, options...)
			return transcribed{stream, func(reply any, err error) error { return t.note(method, reply, err) }}, err
		}))
	require.NoError(s, err)
	s.Cleanup(func() { require.NoError(s, server.Conn.Close()) })
	return s.on(server), t
}

// stored returns the bytes of every document in a database, GridFS included.
func (s *site) stored(database string) string {
	s.Helper()
	db, err := mongodb.Connect(s.ctx, lab.mongo, database)
	require.NoError(s, err)
	defer func() { require.NoError(s, db.Client().Disconnect(s.ctx)) }()
	names, err := db.ListCollectionNames(s.ctx, bson.M{})
	require.NoError(s, err)
	var all strings.Builder
	for _, name := range names {
		cursor, err := db.Collection(name).Find(s.ctx, bson.M{})
		require.NoError(s, err)
		for cursor.Next(s.ctx) {
			all.Write(cursor.Current)
		}
		require.NoError(s, cursor.Err())
	}
	return all.String()
}

// contents returns the bytes of every file below a directory. Those of a bbolt file include its free pages.
func (s *site) contents(dir string) string {
	s.Helper()
	var all strings.Builder
	require.NoError(s, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var content []byte
			content, err = os.ReadFile(path)
			all.Write(content)
		}
		return err
	}))
	return all.String()
}

func TestPlantedSecretComesOutNowhere(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"bbolt", "MongoDB"} {
		t.Run(kind, func(t *testing.T) {
			s := newStackSite(t)
			dir, database, spans := t.TempDir(), s.namespace, s.newCollector()
			args := []string{withMetrics, "--data-dir=" + dir, "--key-file=" + s.file("keys", []byte(seal.NewKey())), "--auth-file=" + s.file("policy",
				fmt.Appendf(nil, `callers: [{name: root, token_sha256: %q, grants: [{role: admin, clusters: ["*"]}]}]`, access.HashOf(marker)))}
			if kind == "MongoDB" {
				args = append(args, "--mongo-uri="+lab.mongo+database+"?appName="+marker)
			}
			server := s.startServerWith(spans.env, args...)
			s, said := s.on(server).as(marker).transcribe()
			atRest := func() {
				all := s.contents(dir) + s.stored(database)
				require.Contains(t, all, "kdumgr-sealed-1")
				require.False(t, hasMarker(all), "the stores have the marker")
			}
			plantEverywhere(s, atRest)

			_, metrics := s.monitor("/metrics")
			require.NoError(t, stop(server))
			require.NotEmpty(t, spans.all())
			places := map[string]string{"the log": server.Log(), "the metrics": metrics, "the traces": fmt.Sprint(spans.all())}
			for _, method := range methodsOf(apiFiles()...) {
				require.True(t, said.passed[pathOf(method)], "%s has not succeeded", method.Name())
				places[string(method.Name())] = said.told[pathOf(method)]
			}
			for place, text := range places {
				for line := range strings.Lines(text) {
					assert.False(t, hasMarker(line), "%s: %s", place, line)
				}
			}
			atRest()
		})
	}
}

// plantEverywhere calls every method with the marker in each secret field, to succeed and to fail. It
// calls atRest while the stores hold the most.
func plantEverywhere(s *site, atRest func()) {
	failed := func(errs ...error) {
		s.Helper()
		for i, err := range errs {
			require.Error(s, err, i)
		}
	}
	for _, user := range []api.AuthInfo{{Token: marker}, {Token: marker + "\nx"}, {Username: "a", Password: marker}, {ClientKeyData: []byte(marker), ClientCertificateData: []byte(marker)},
		{Exec: &api.ExecConfig{Command: "cloud", Args: []string{marker}}}} {
		failed(errOf(s.server.InitCluster(s.ctx, &kdumgrv1.InitClusterRequest{Kubeconfig: s.kubeconfig(withUser(user))})))
	}
	failed(errOf(s.server.InitCluster(s.ctx, &kdumgrv1.InitClusterRequest{Kubeconfig: "users: [{user: {token: {" + marker + "}}}]"})), errOf(s.as(marker+"x").tryStatus()))
	s = s.register(s.kubeconfig(func(c *api.Config) { c.AuthInfos["spare"] = &api.AuthInfo{Token: marker} }))

	repo, closed, identity := s.newWeb(nil), s.newWeb(nil).demand("none"), s.newIdentity()
	repo.publish("amf", "1.0.0")
	signed := func(url string) string {
		return strings.Replace(url, "://", "://user:"+marker+"@", 1) + "?signature=" + marker
	}
	for _, login := range []*kdumgrv1.Credentials{nil, {Username: username, Password: marker}, {Token: marker, Cert: identity.cert, Key: marker + "\n" + identity.key}} {
		s.add("vendor", signed(repo.url), login)
		s.inspect(ref("vendor/amf"))
		failed(s.tryAdd("closed", signed(closed.url), login), errOf(s.tryInspect(ref(signed(closed.url+"/amf.tgz"), using(login)))),
			errOf(s.tryInspect(ref("vendor/absent"))), errOf(s.tryInstall(s.pack(nil), valuesAt(signed(closed.url), login))))
	}
	failed(s.tryAdd("bad", repo.url, &kdumgrv1.Credentials{Cert: marker, Key: marker}), s.tryAdd("bad", "http://user:"+marker+"@[", nil))

	archive := s.pack(files{"values.yaml": "replicaCount: 1", "templates/NOTES.txt": "Log in with {{ .Values.value }}", "templates/all.yaml": strings.Join([]string{
		configMap, strings.Replace(logging("started with {{ .Values.value }}"), "spec:\n", "spec:\n  replicas: {{ .Values.replicaCount }}\n", 1),
		`{apiVersion: v1, kind: Secret, metadata: {name: db}, data: {password: "{{ b64enc .Values.value }}"}}`, job("helm.sh/hook: test"),
		"{{ if .Values.gate }}" + loadBalancer + "\n{{ end }}{{ if .Values.quote }}{{ fail .Values.value }}{{ end }}",
		`{{ if .Values.invalid }}{apiVersion: v1, kind: ConfigMap, metadata: {name: bad, labels: {a: "! {{ .Values.value }}"}}}{{ end }}`,
	}, "\n---\n")})
	secret, pull := sensitive(set("value="+marker)), pullSecret("pull", marker)
	require.NoError(s, errOf(s.tryUpload(archive)))
	s.render(sent(archive), given(secret))
	s.install(archive, secret, pull, validateOnly)
	s.install(archive, secret, pull, requestID("1"))
	require.Equal(s, marker, s.secret("db", "password"))
	s.upgrade(sensitive(valuesAt(signed(repo.put("/values.yaml", []byte("value: "+marker+"2"))), nil)), validateOnly)
	failed(errOf(s.tryRender(sent(archive), given(secret, set("quote=true")))), errOf(s.tryUpgrade(set("quote=true"))), errOf(s.tryUpgrade(set("invalid=true"))),
		errOf(s.tryUpgrade(set("invalid=true"), validateOnly)), errOf(s.tryUpgrade(sensitive(values("value: {{"+marker+"}}")))), errOf(s.tryUpgrade(sensitive(set(marker)))),
		errOf(s.tryUpgrade(sensitive(setJSON("value="+marker)))), errOf(s.tryUpgrade(pullSecret("Bad Name", marker))))
	id := s.upgrade(secret, pull, set("gate=true"), async).GetOperation().GetId()
	s.awaitGate()
	atRest()
	s.cancel(id, false)
	s.events(id, 0)
	s.operation(id)
	s.scale("", 2)
	s.rollback(1)
	s.patch("ConfigMap", "config", "data: {value: edited}")
	require.NoError(s, errOf(s.tryTest()))

	// Every other method has all that it needs in these fields.
	fields := map[protoreflect.Name]protoreflect.Value{
		"cluster_id": protoreflect.ValueOf(s.cluster), "namespace": protoreflect.ValueOf(s.namespace), "name": protoreflect.ValueOf(s.name),
		"include_manifest": protoreflect.ValueOf(true), "check_drift": protoreflect.ValueOf(true), "all": protoreflect.ValueOf(true),
	}
	stack := s.stack(s.app("app", nil, secret))
	stack.Init = &kdumgrv1.Init{Chart: sent(s.chartOf(strings.Replace(job(""), "task", "init", 1))), Env: map[string]string{"OS_PASSWORD": marker}}
	stack.RegistryCredentials = s.request([]arg{pull}).GetRegistryCredentials()
	for _, stack.ValidateOnly = range []bool{true, false} {
		s.apply(stack)
	}
	stack.Apps = append(stack.Apps, s.app("broken", nil, chart(archive), secret, set("invalid=true")))
	failed(s.tryApply(stack))
	atRest()
	for _, method := range methodsOf(apiFiles()...) {
		if regexp.MustCompile(`^(Get|List|Status|WatchStatus|History)`).MatchString(string(method.Name())) && method.Name() != "GetOperation" {
			require.NoError(s, s.invoke(method, fields), method.Name())
		}
	}
	s.heal()
	s.deleteStack()
	foreign := s.named("foreign")
	foreign.helm3().install(s.chartOf(`{apiVersion: v1, kind: Secret, metadata: {name: theirs}, stringData: {a: "{{ .Values.a }}"}}`), "--set", "a="+marker)
	require.NoError(s, errOf(foreign.tryAdopt()))
	foreign.valuesOf(&kdumgrv1.GetValuesRequest{})
	s.uninstall()
	require.NoError(s, errOf(s.server.UpdateRepository(s.ctx, &kdumgrv1.UpdateRepositoryRequest{ClusterId: s.cluster, Name: "vendor"})))
	require.NoError(s, errOf(s.server.RemoveRepository(s.ctx, &kdumgrv1.RemoveRepositoryRequest{ClusterId: s.cluster, Name: "vendor"})))
	require.NoError(s, errOf(s.server.ListOperations(s.ctx, &kdumgrv1.ListOperationsRequest{})))
	require.NoError(s, errOf(s.tryReset(&kdumgrv1.ResetClusterRequest{UninstallInstances: true})))
}
