package server

import (
	"flag"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/seal"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

var compatDir = flag.String("compat.write", "", "write the stores of this server into a new `directory`")

// savedStore is a directory below compat. It has what a server wrote into one kind of store, and that server's responses to the list calls.
type savedStore struct {
	*Fixture
	dir string
	// data is the --data-dir of a server that keeps its records in bbolt. It is empty for MongoDB with GridFS.
	data string
}

func newSavedStore(f *Fixture, dir, kind string) savedStore {
	s := savedStore{Fixture: f, dir: filepath.Join(dir, kind)}
	if kind == "bbolt" {
		s.data = f.TempDir()
	}
	return s
}

func (s savedStore) storeFlag() string {
	if s.data == "" {
		return "--mongo-uri=" + Env.MongoURI + s.Namespace
	}
	return "--data-dir=" + s.data
}

func (s savedStore) save(name string, content []byte) {
	require.NoError(s, os.MkdirAll(s.dir, 0o755))
	require.NoError(s, os.WriteFile(filepath.Join(s.dir, name), content, 0o644))
}

// savedCalls has the request of each call whose response is saved, by the name of the file. The name begins with the method's.
var savedCalls = map[string]string{
	"GetCluster.json":         `{"cluster_id": "edge1"}`,
	"ListInstances.json":      `{"cluster_id": "edge1"}`,
	"ListOperations.json":     `{"cluster_id": "edge1"}`,
	"ListRepositories.json":   `{"cluster_id": "edge1"}`,
	"ListStacks.json":         `{"cluster_id": "edge1"}`,
	"ListInstances.site.json": `{"cluster_id": "site1"}`,
	"ListEvents.json":         `{"cluster_id": "edge1"}`,
	"ListEvents.fleet.json":   `{"fleet": "upf"}`,
	"ListSubscriptions.json":  `{}`,
	"GetFleet.json":           `{"name": "upf"}`,
	"ListSites.json":          `{"name": "upf"}`,
	"ListFleetRevisions.json": `{"name": "upf"}`,
}

// call makes one of the savedCalls.
func (s savedStore) call(file string) proto.Message {
	name, _, _ := strings.Cut(file, ".")
	methods := MethodsOf(APIFiles()...)
	method := methods[slices.IndexFunc(methods, func(m protoreflect.MethodDescriptor) bool { return string(m.Name()) == name })]
	req, resp := dynamicpb.NewMessage(method.Input()), dynamicpb.NewMessage(method.Output())
	require.NoError(s, protojson.Unmarshal([]byte(savedCalls[file]), req))
	require.NoError(s, s.Server.Conn.Invoke(s.Ctx, PathOf(method), req, resp))
	// The held operation adds events once the store is open.
	if cursor := method.Output().Fields().ByName("latest_cursor"); cursor != nil {
		resp.Clear(cursor)
	}
	return resp
}

// keepForever keeps the records from expiring, both when they are written and when they are read years later.
var keepForever = []string{"--operation-retention=876000h", "--credentials-retention=876000h"}

// write leaves records of every kind, plain and sealed, and an operation that has not ended.
func (s savedStore) write() {
	stores := s.storeFlag()
	// The saved stores must not depend on this sandbox. So the kubeconfig has no credentials, and the proxy hides kube-system,
	// by whose UID the server would recognize the cluster.
	config, err := clientcmd.Load([]byte(s.Proxy(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if strings.HasSuffix(req.URL.Path, "/kube-system") {
				WriteStatus(w, http.StatusForbidden, "Forbidden")
				return
			}
			forward.ServeHTTP(w, req)
		})
	})))
	require.NoError(s, err)
	WithUser(api.AuthInfo{})(config)
	kubeconfig, err := clientcmd.Write(*config)
	require.NoError(s, err)
	s.save("keys", []byte(seal.NewKey()+"\n"))
	repo := s.NewWebServer(nil)
	for i, keys := range []string{"", s.dir + "/keys"} {
		s.Fixture = s.OnServer(s.StartServer(append([]string{stores, "--key-file=" + keys}, keepForever...)...))
		f := s.ForStack()
		f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: "edge1", Kubeconfig: string(kubeconfig),
			Labels: map[string]string{"site": "north"}})
		f.AddRepository(fmt.Sprint("vendor", i), repo.URL+"?signature=1", Login())
		f.ApplyStack(f.StackRequest(f.App("app", nil)))
		f.Named("nf").Install(f.ChartOf(ConfigMap, fmt.Sprint("# ", i)), Sensitive(Set("value=1")),
			PullSecret("pull", Password), RequestID("1"),
			PostRender(&kdumgrv1.PostRender{Labels: map[string]string{"site": "north"}}))
		f.Named("nf").Upgrade(ServerSide, Set("other=1"), func(r *kdumgrv1.UpgradeRequest) {
			r.Options.HelmVersion, r.Options.Description, r.Options.ReleaseLabels = 4, "why", map[string]string{"team": "core"}
		})
		f.Named("nf").Rollback(2)
		require.Error(s, ErrOf(f.Named("nf").TryUpgrade(Chart(f.ChartOf("{{ fail `no` }}")))))
		f.Named("gone").Install(f.Pack(nil))
		f.Named("gone").Uninstall()
		subscription := &kdumgrv1.CreateSubscriptionRequest{
			Name: fmt.Sprint("noc", i), Url: repo.URL + "?token=1", Secret: "whsec_bWFkZSB1cA==", Types: []string{string(kdu.CredentialsExpiring)},
		}
		require.NoError(s, ErrOf(s.Server.CreateSubscription(s.Ctx, subscription)))
		if keys != "" {
			s.writeCredentials(config)
			s.writeFleet(string(kubeconfig))
			for file := range savedCalls {
				s.save(file, []byte(protojson.Format(s.call(file))+"\n"))
			}
			f.ClusterID = "edge2"
			f.InitCluster(&kdumgrv1.InitClusterRequest{ClusterId: f.ClusterID, Kubeconfig: string(kubeconfig)})
			f.Named("held").Install(f.ChartOf(LoadBalancer), Async)
			f.AwaitLoadBalancer()
		}
		require.NoError(s, StopServer(s.Server))
	}
	if s.data == "" {
		s.MustRun(s.Tool(sandbox.Mongodump, "--uri="+Env.MongoURI+s.Namespace, "--out="+s.dir))
		require.NoError(s, os.Rename(filepath.Join(s.dir, s.Namespace), s.dir+"/database"))
		return
	}
	require.NoError(s, os.CopyFS(s.dir+"/data", os.DirFS(s.data)))
}

// dropUnchecked requires that each instance which was saved without a condition is listed as unknown, and removes that from the response.
func dropUnchecked(f *Fixture, saved, resp proto.Message) {
	field := resp.ProtoReflect().Descriptor().Fields().ByName("instances")
	if field == nil {
		return
	}
	before, now := saved.ProtoReflect().Get(field).List(), resp.ProtoReflect().Get(field).List()
	observed := field.Message().Fields().ByName("observed")
	for i := range min(before.Len(), now.Len()) {
		if instance := now.Get(i).Message(); !before.Get(i).Message().Has(observed) {
			condition := instance.Get(observed).Message().Get(observed.Message().Fields().ByName("condition"))
			require.Equal(f, Unknown.Number(), condition.Enum())
			instance.Clear(observed)
		}
	}
}

// open starts the current server on a copy of the stores.
func (s savedStore) open() {
	if s.data == "" {
		s.MustRun(s.Tool(sandbox.Mongorestore, "--uri="+Env.MongoURI, "--db="+s.Namespace, s.dir+"/database"))
	} else {
		require.NoError(s, os.CopyFS(s.data, os.DirFS(s.dir+"/data")))
	}
	// The stores' clusters and repositories no longer exist, and other programs may have their ports, so egress is denied.
	keys := s.ReadAll(s.dir + "/keys")
	s.Fixture = s.OnServer(s.StartServer(append([]string{s.storeFlag(), s.KeyFileFlag(keys), "--egress-deny=0.0.0.0/0"}, keepForever...)...))
	files, err := fs.Glob(os.DirFS(s.dir), "*.json")
	require.NoError(s, err)
	require.Contains(s, files, "ListInstances.json")
	for _, file := range files {
		resp := s.call(file)
		want := resp.ProtoReflect().New().Interface()
		require.NoError(s, protojson.Unmarshal([]byte(s.ReadAll(filepath.Join(s.dir, file))), want))
		dropUnchecked(s.Fixture, want, resp)
		require.True(s, proto.Equal(want, resp), "%s is now %s", file, protojson.Format(resp))
	}
	all, err := s.Server.ListOperations(s.Ctx, &kdumgrv1.ListOperationsRequest{ClusterId: "edge1"})
	require.NoError(s, err)
	byCaller, err := s.Server.ListOperations(s.Ctx, &kdumgrv1.ListOperationsRequest{ClusterId: "edge1", Caller: kdu.Anonymous})
	require.NoError(s, err)
	RequireProtosEqual(s.T, all, byCaller)
	instances := s.InNamespace("").Instances()
	require.Len(s, instances, 4)
	for _, instance := range instances {
		s.Inspect(ByDigest(instance.GetChartDigest()))
	}
	held, err := s.Server.ListOperations(s.Ctx, &kdumgrv1.ListOperationsRequest{Name: "held"})
	require.NoError(s, err)
	// The operation got as far as connecting to its cluster, so its request, its journal and its kubeconfig were read.
	require.Equal(s, string(kdu.AddressDenied), s.AwaitEnd(held.GetOperations()[0].GetId()).GetError().GetReason())
	if filepath.Base(filepath.Dir(s.dir)) != "1" {
		s.useCredentials()
		s.useFleet()
	}
	require.NoError(s, StopServer(s.Server))
	// Resealing decrypts every record and file that has a secret.
	s.CLI("reseal", s.storeFlag(), s.KeyFileFlag(seal.NewKey(), keys))
}

func TestStoresOfEarlierReleasesOpenWhole(t *testing.T) {
	t.Parallel()
	dirs, err := filepath.Glob(RepoPath("compat/[0-9]*"))
	require.NoError(t, err)
	if *compatDir != "" {
		dirs = []string{*compatDir}
	} else {
		require.Subset(t, dirs, []string{RepoPath("compat/1"), RepoPath("compat/2")})
	}
	for _, dir := range dirs {
		for _, kind := range []string{"bbolt", "mongodb"} {
			t.Run(filepath.Base(dir)+"/"+kind, func(t *testing.T) {
				f := NewFixture(t)
				if *compatDir != "" {
					newSavedStore(f, dir, kind).write()
					f = NewSerialFixture(t)
				}
				newSavedStore(f, dir, kind).open()
			})
		}
	}
}
