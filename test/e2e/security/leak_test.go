package security

import (
	"bufio"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/kdumgr/kdumgr/internal/auth"
	"github.com/kdumgr/kdumgr/internal/seal"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
)

const marker = "Zq7plantedSecretXw3"

// hasMarker reports whether a text has the marker, in plain text or at any offset within base64.
func hasMarker(text string) bool {
	return strings.Contains(text, marker) || slices.ContainsFunc([]string{marker[:18], marker[1:19], marker[2:17]}, func(part string) bool {
		return strings.Contains(text, base64.StdEncoding.EncodeToString([]byte(part)))
	})
}

// responseLog has every response and error that a client has received, by method.
type responseLog struct {
	mu        sync.Mutex
	responses map[string]string
	succeeded map[string]bool
}

func (t *responseLog) add(method string, reply any, err error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	message, _ := reply.(proto.Message)
	t.responses[method] += fmt.Sprintln(message, status.Convert(err).Proto())
	t.succeeded[method] = t.succeeded[method] || err == nil
	return err
}

type recordedStream struct {
	grpc.ClientStream
	record func(any, error) error
}

func (s recordedStream) RecvMsg(reply any) error {
	return s.record(reply, s.ClientStream.RecvMsg(reply))
}

func recordResponses(f *Fixture) (*Fixture, *responseLog) {
	t := &responseLog{responses: map[string]string{}, succeeded: map[string]bool{}}
	server, err := f.Server.Connect(
		grpc.WithUnaryInterceptor(func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, call grpc.UnaryInvoker,
			options ...grpc.CallOption) error {
			return t.add(method, reply, call(ctx, method, req, reply, conn, options...))
		}),
		grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string,
			open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
			stream, err := open(ctx, desc, conn, method, options...)
			return recordedStream{stream, func(reply any, err error) error { return t.add(method, reply, err) }}, err
		}))
	require.NoError(f, err)
	f.Cleanup(func() { require.NoError(f, server.Conn.Close()) })
	return f.OnServer(server), t
}

func TestPlantedSecretComesOutNowhere(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"bbolt", "MongoDB"} {
		t.Run(kind, func(t *testing.T) {
			f := NewStackFixture(t)
			dir, database, spans := t.TempDir(), f.Namespace, f.NewCollector()
			args := []string{MetricsFlag, MonitorEvery(500 * time.Millisecond), "--data-dir=" + dir, "--key-file=" + f.WriteFile("keys", []byte(seal.NewKey())),
				"--auth-file=" + f.WriteFile("policy",
					fmt.Appendf(nil, `callers: [{name: root, token_sha256: %q, grants: [{role: admin, clusters: ["*"]}]}]`,
						auth.HashToken(marker)))}
			if kind == "MongoDB" {
				args = append(args, "--mongo-uri="+Env.MongoURI+database+"?appName="+marker)
			}
			server := f.StartServerWith(spans.Env, args...)
			f, responses := recordResponses(f.OnServer(server).WithToken(marker))
			checkStores := func() {
				all := f.ReadAll(dir) + f.DumpDatabase(database)
				require.Contains(t, all, "kdumgr-sealed-1")
				require.False(t, hasMarker(all), "the stores have the marker")
			}
			receiver := subscribeWithMarker(f)
			plantEverywhere(f, checkStores)
			webhookBodies := readAllEvents(f, receiver)
			checkStores()
			require.NoError(t, ErrOf(f.Server.DeleteSubscription(f.Ctx, &kdumgrv1.DeleteSubscriptionRequest{Name: "noc"})))

			_, metrics := f.Monitor("/metrics")
			require.NoError(t, StopServer(server))
			require.NotEmpty(t, spans.Spans())
			places := map[string]string{
				"the log": server.Log(), "the metrics": metrics, "the traces": fmt.Sprint(spans.Spans()), "the webhook": webhookBodies,
			}
			for _, method := range MethodsOf(APIFiles()...) {
				require.True(t, responses.succeeded[PathOf(method)], "%s has not succeeded", method.Name())
				places[string(method.Name())] = responses.responses[PathOf(method)]
			}
			for place, text := range places {
				for line := range strings.Lines(text) {
					assert.False(t, hasMarker(line), "%s: %s", place, line)
				}
			}
			checkStores()
		})
	}
}

// subscribeWithMarker creates the subscription "noc", and one whose receiver fails. Both have the marker in each secret field.
func subscribeWithMarker(f *Fixture) *Receiver {
	create := func(name, url, secret string) error {
		url = strings.Replace(url, "://", "://user:"+marker+"@", 1) + "/?signature=" + marker
		return ErrOf(f.Server.CreateSubscription(f.Ctx, &kdumgrv1.CreateSubscriptionRequest{Name: name, Url: url, Secret: secret}))
	}
	receiver, secret := f.NewReceiver(), "whsec_"+base64.StdEncoding.EncodeToString([]byte(marker))
	quoting := f.ListenTCP(func(conn net.Conn) {
		requestLine, _ := bufio.NewReader(conn).ReadString('\n')
		_, _ = io.WriteString(conn, requestLine+"\r\n")
	})
	require.NoError(f, create("noc", receiver.URL, secret))
	require.NoError(f, create("quoting", "http://"+quoting, secret))
	require.Error(f, create("bad", receiver.URL, marker))
	require.Error(f, create("bad", "http://[", secret))
	return receiver
}

// readAllEvents lists and watches every event so far, and returns the bodies with which the receiver has got them.
func readAllEvents(f *Fixture, receiver *Receiver) string {
	listed, err := f.Server.ListEvents(f.Ctx, &kdumgrv1.ListEventsRequest{PageSize: 1000})
	require.NoError(f, err)
	require.Contains(f, listed.String(), "operation.failed")
	require.Contains(f, listed.String(), "instance.degraded")
	require.Contains(f, listed.String(), "instance.drifted")
	ctx, cancel := context.WithCancel(f.Ctx)
	defer cancel()
	stream, err := f.Server.WatchEvents(ctx, &kdumgrv1.WatchEventsRequest{AfterCursor: "0"})
	require.NoError(f, err)
	for range listed.GetEvents() {
		require.NoError(f, ErrOf(stream.Recv()))
	}
	f.Eventually("one receiver has all events, and the other has failed", func() bool {
		resp, err := f.Server.ListSubscriptions(f.Ctx, &kdumgrv1.ListSubscriptionsRequest{})
		require.NoError(f, err)
		return len(receiver.Accepted()) >= len(listed.GetEvents()) && resp.GetSubscriptions()[1].GetLastError() != ""
	})
	var bodies strings.Builder
	for _, delivery := range receiver.Deliveries() {
		fmt.Fprintf(&bodies, "%s\n", delivery.Body)
	}
	return bodies.String()
}

// plantEverywhere calls every other method with the marker in each secret field, both so that the call succeeds and so that
// it fails. It calls checkStores at the moments when the stores hold the most secrets.
func plantEverywhere(f *Fixture, checkStores func()) {
	failed := func(errs ...error) {
		f.Helper()
		for i, err := range errs {
			require.Error(f, err, i)
		}
	}
	for _, user := range []api.AuthInfo{{Token: marker}, {Token: marker + "\nx"}, {Username: "a", Password: marker},
		{ClientKeyData: []byte(marker), ClientCertificateData: []byte(marker)},
		{Exec: &api.ExecConfig{Command: "cloud", Args: []string{marker}}}} {
		failed(ErrOf(f.Server.InitCluster(f.Ctx, &kdumgrv1.InitClusterRequest{Kubeconfig: f.Kubeconfig(WithUser(user))})),
			ErrOf(f.Server.ConnectCluster(f.Ctx, &kdumgrv1.ConnectClusterRequest{Kubeconfig: f.Kubeconfig(WithUser(user))})))
	}
	failed(ErrOf(f.Server.InitCluster(f.Ctx, &kdumgrv1.InitClusterRequest{Kubeconfig: "users: [{user: {token: {" + marker + "}}}]"})),
		ErrOf(f.WithToken(marker+"x").TryStatus()))
	withSpareUser := f.Kubeconfig(func(c *api.Config) { c.AuthInfos["spare"] = &api.AuthInfo{Token: marker} })
	f = f.RegisterCluster(withSpareUser)
	require.NoError(f, ErrOf(f.Server.ConnectCluster(f.Ctx, &kdumgrv1.ConnectClusterRequest{Kubeconfig: withSpareUser})))

	repo, closed, identity := f.NewWebServer(nil), f.NewWebServer(nil).RequireAuth("none"), f.NewIdentity()
	repo.Publish("amf", "1.0.0")
	signed := func(url string) string {
		return strings.Replace(url, "://", "://user:"+marker+"@", 1) + "?signature=" + marker
	}
	for _, login := range []*kdumgrv1.Credentials{nil, {Username: Username, Password: marker},
		{Token: marker, Cert: identity.Cert, Key: marker + "\n" + identity.Key}} {
		f.AddRepository("vendor", signed(repo.URL), login)
		f.Inspect(Ref("vendor/amf"))
		failed(f.TryAddRepository("closed", signed(closed.URL), login),
			ErrOf(f.TryInspect(Ref(signed(closed.URL+"/amf.tgz"), Credentials(login)))),
			ErrOf(f.TryInspect(Ref("vendor/absent"))), ErrOf(f.TryInstall(f.Pack(nil), ValuesAt(signed(closed.URL), login))))
	}
	failed(f.TryAddRepository("bad", repo.URL, &kdumgrv1.Credentials{Cert: marker, Key: marker}),
		f.TryAddRepository("bad", "http://user:"+marker+"@[", nil))

	archive := f.Pack(Files{"values.yaml": "replicaCount: 1", "templates/NOTES.txt": "Log in with {{ .Values.value }}",
		"templates/all.yaml": strings.Join([]string{
			ConfigMap, strings.Replace(LoggingDeployment("started with {{ .Values.value }}"), "spec:\n",
				"spec:\n  replicas: {{ .Values.replicaCount }}\n", 1),
			`{apiVersion: v1, kind: Secret, metadata: {name: db}, data: {password: "{{ b64enc .Values.value }}"}}`,
			Job("helm.sh/hook: test"),
			"{{ if .Values.gate }}" + LoadBalancer + "\n{{ end }}{{ if .Values.quote }}{{ fail .Values.value }}{{ end }}",
			`{{ if .Values.invalid }}{apiVersion: v1, kind: ConfigMap, metadata: {name: bad, ` +
				`labels: {a: "! {{ .Values.value }}"}}}{{ end }}`,
		}, "\n---\n")})
	secret, pull := Sensitive(Set("value="+marker)), PullSecret("pull", marker)
	require.NoError(f, ErrOf(f.TryUpload(archive)))
	f.Render(Archive(archive), RenderWith(secret))
	f.Install(archive, secret, pull, ValidateOnly)
	f.Install(archive, secret, pull, RequestID("1"))
	require.Equal(f, marker, f.Secret("db", "password"))
	f.Upgrade(Sensitive(ValuesAt(signed(repo.Put("/values.yaml", []byte("value: "+marker+"2"))), nil)), ValidateOnly)
	failed(ErrOf(f.TryRender(Archive(archive), RenderWith(secret, Set("quote=true")))), ErrOf(f.TryUpgrade(Set("quote=true"))),
		ErrOf(f.TryUpgrade(Set("invalid=true"))),
		ErrOf(f.TryUpgrade(Set("invalid=true"), ValidateOnly)), ErrOf(f.TryUpgrade(Sensitive(Values("value: {{"+marker+"}}")))),
		ErrOf(f.TryUpgrade(Sensitive(Set(marker)))),
		ErrOf(f.TryUpgrade(Sensitive(SetJSON("value="+marker)))), ErrOf(f.TryUpgrade(PullSecret("Bad Name", marker))))
	id := f.Upgrade(secret, pull, Set("gate=true"), Async).GetOperation().GetId()
	f.AwaitLoadBalancer()
	checkStores()
	f.Cancel(id, false)
	f.Events(id, 0)
	f.Operation(id)
	f.Scale("", 2)
	f.Rollback(1)
	f.Patch("ConfigMap", "config", "data: {value: edited}")
	require.NoError(f, ErrOf(f.TryTest()))

	// These fields are enough to call each of the remaining methods.
	fields := map[protoreflect.Name]protoreflect.Value{
		"cluster_id": protoreflect.ValueOf(f.ClusterID), "namespace": protoreflect.ValueOf(f.Namespace),
		"name":             protoreflect.ValueOf(f.Release),
		"include_manifest": protoreflect.ValueOf(true), "check_drift": protoreflect.ValueOf(true), "all": protoreflect.ValueOf(true),
		"include_all_values": protoreflect.ValueOf(true), "repository_url": protoreflect.ValueOf(f.NewWebServer(nil).URL),
	}
	stack := f.StackRequest(f.App("app", nil, secret))
	stack.Init = &kdumgrv1.Init{Chart: Archive(f.ChartOf(strings.Replace(Job(""), "task", "init", 1))),
		Env: map[string]string{"OS_PASSWORD": marker}}
	stack.RegistryCredentials = f.Request([]Option{pull}).GetRegistryCredentials()
	for _, stack.ValidateOnly = range []bool{true, false} {
		f.ApplyStack(stack)
	}
	stack.Apps = append(stack.Apps, f.App("broken", nil, Chart(archive), secret, Set("invalid=true")))
	failed(f.TryApplyStack(stack))
	plantInFleet(f, archive, secret, pull)
	checkStores()
	for _, method := range MethodsOf(APIFiles()...) {
		if regexp.MustCompile(`^(Get|List|Status|WatchStatus|WatchFleet|History)`).MatchString(string(method.Name())) &&
			method.Name() != "GetOperation" {
			require.NoError(f, f.Invoke(method, fields), method.Name())
		}
	}
	failed(f.Invoke(kdumgrv1.File_kdumgr_v1_chart_service_proto.Services().Get(0).Methods().ByName("ListCharts"),
		map[protoreflect.Name]protoreflect.Value{"repository_url": protoreflect.ValueOf(signed(repo.URL + "/absent"))}))
	download, err := f.Server.DownloadChart(f.Ctx, &kdumgrv1.DownloadChartRequest{Chart: Ref("amf", RepositoryURL(signed(repo.URL)))})
	require.NoError(f, err)
	require.NoError(f, ErrOf(download.Recv()))
	f.Heal()
	f.DeleteStack()
	require.NoError(f, ErrOf(f.Server.DeleteFleet(f.Ctx, &kdumgrv1.DeleteFleetRequest{Name: f.Release})))
	crashing := f.InNamespace(f.Namespace + "-crashing")
	crashing.Install(f.ChartOf(Deployment, `{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {a: "{{ .Values.value }}"}}`), secret)
	crashing.Patch("Secret", "db", "stringData: {a: "+marker+"3}")
	crashing.CrashPod("the password " + marker + " is wrong")
	crashing.AwaitObserved(Degraded, true)
	foreign := f.Named("foreign")
	foreign.Helm3().Install(f.ChartOf(`{apiVersion: v1, kind: Secret, metadata: {name: theirs}, stringData: {a: "{{ .Values.a }}"}}`),
		"--set", "a="+marker)
	require.NoError(f, ErrOf(foreign.TryAdopt()))
	foreign.GetValues(&kdumgrv1.GetValuesRequest{})
	f.Uninstall()
	require.NoError(f, ErrOf(f.Server.UpdateRepository(f.Ctx, &kdumgrv1.UpdateRepositoryRequest{ClusterId: f.ClusterID, Name: "vendor"})))
	require.NoError(f, ErrOf(f.Server.RemoveRepository(f.Ctx, &kdumgrv1.RemoveRepositoryRequest{ClusterId: f.ClusterID, Name: "vendor"})))
	require.NoError(f, ErrOf(f.Server.LabelCluster(f.Ctx, &kdumgrv1.LabelClusterRequest{ClusterId: f.ClusterID, Remove: []string{"site"}})))
	require.NoError(f, ErrOf(f.Server.ListOperations(f.Ctx, &kdumgrv1.ListOperationsRequest{})))
	require.NoError(f, ErrOf(f.TryReset(&kdumgrv1.ResetClusterRequest{UninstallInstances: true})))
}

// plantInFleet leaves a fleet with the name of the fixture's release. One of its revisions has failed with an error that has the marker.
func plantInFleet(f *Fixture, archive []byte, secret, pull Option) {
	name := f.Release
	require.NoError(f, ErrOf(f.Server.LabelCluster(f.Ctx, &kdumgrv1.LabelClusterRequest{ClusterId: f.ClusterID, Labels: map[string]string{"site": "a"}})))
	req := &kdumgrv1.ApplyFleetRequest{
		Name: name, Namespace: f.Namespace + "-site", Selector: "site", Clusters: []string{"*"}, Chart: Archive(archive), Values: Layers(secret),
		RegistryCredentials: f.Request([]Option{pull}).GetRegistryCredentials(),
		Rollout:             &kdumgrv1.Rollout{Waves: []*kdumgrv1.Wave{{Name: "all", Approval: true}}},
	}
	rollOut := func(revision int32, end kdumgrv1.FleetState) {
		for _, req.ValidateOnly = range []bool{true, false} {
			require.NoError(f, ErrOf(f.Server.ApplyFleet(f.Ctx, req)))
		}
		require.NoError(f, ErrOf(f.Server.ApproveWave(f.Ctx, &kdumgrv1.ApproveWaveRequest{Name: name, Wave: "all", Revision: revision})))
		f.Eventually(end.String(), func() bool {
			resp, err := f.Server.GetFleet(f.Ctx, &kdumgrv1.GetFleetRequest{Name: name})
			require.NoError(f, err)
			return resp.GetFleet().GetState() == end
		})
	}
	rollOut(1, kdumgrv1.FleetState_FLEET_STATE_COMPLETE)
	req.Overrides = []*kdumgrv1.Override{{Selector: "site", Values: Layers(Sensitive(Set("value="+marker+"4")), Set("invalid=true"))}}
	rollOut(2, kdumgrv1.FleetState_FLEET_STATE_HALTED)
	require.NoError(f, ErrOf(f.Server.RollbackFleet(f.Ctx, &kdumgrv1.RollbackFleetRequest{Name: name, ValidateOnly: true})))
	require.NoError(f, ErrOf(f.Server.PauseFleet(f.Ctx, &kdumgrv1.PauseFleetRequest{Name: name})))
	require.NoError(f, ErrOf(f.Server.ResumeFleet(f.Ctx, &kdumgrv1.ResumeFleetRequest{Name: name})))
	require.NoError(f, ErrOf(f.Server.HoldSite(f.Ctx, &kdumgrv1.HoldSiteRequest{Name: name, ClusterId: f.ClusterID})))
}
