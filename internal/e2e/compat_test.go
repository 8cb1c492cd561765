package e2e

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/sandbox"
	"github.com/kdumgr/kdumgr/internal/seal"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

var newFixture = flag.String("compat.write", "", "write the stores of this server into a new `directory`")

// fixture is a directory of compat: what a server wrote into one kind of store, and its replies to the lists.
type fixture struct {
	*site
	dir string
	// data is the directory of a server that keeps its records in bbolt, and empty for MongoDB with GridFS.
	data string
}

func (s *site) fixture(dir, kind string) fixture {
	f := fixture{site: s, dir: filepath.Join(dir, kind)}
	if kind == "bbolt" {
		f.data = s.TempDir()
	}
	return f
}

func (f fixture) stores() string {
	if f.data == "" {
		return "--mongo-uri=" + lab.mongo + f.namespace
	}
	return "--data-dir=" + f.data
}

func (f fixture) save(name string, content []byte) {
	require.NoError(f, os.MkdirAll(f.dir, 0o755))
	require.NoError(f, os.WriteFile(filepath.Join(f.dir, name), content, 0o644))
}

// lists calls each list of the store's for the cluster edge1.
func (f fixture) lists(see func(file string, resp proto.Message)) {
	for _, method := range methodsOf(apiFiles()...) {
		if name := string(method.Name()); slices.Contains([]string{"GetCluster", "ListInstances", "ListOperations", "ListRepositories", "ListStacks"}, name) {
			req, resp := dynamicpb.NewMessage(method.Input()), dynamicpb.NewMessage(method.Output())
			require.NoError(f, protojson.Unmarshal([]byte(`{"cluster_id": "edge1"}`), req))
			require.NoError(f, f.server.Conn.Invoke(f.ctx, pathOf(method), req, resp))
			see(name+".json", resp)
		}
	}
}

// write leaves records of every kind, plain and sealed, and an operation that has not ended.
func (f fixture) write() {
	stores := f.stores()
	// The kubeconfig has no key of the sandbox's, and the server does not get to know the cluster.
	config, err := clientcmd.Load([]byte(f.behind(func(forward http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if strings.HasSuffix(req.URL.Path, "/kube-system") {
				answerStatus(w, http.StatusForbidden, "Forbidden")
				return
			}
			forward.ServeHTTP(w, req)
		})
	})))
	require.NoError(f, err)
	withUser(api.AuthInfo{})(config)
	kubeconfig, err := clientcmd.Write(*config)
	require.NoError(f, err)
	f.save("keys", []byte(seal.NewKey()+"\n"))
	repo := f.newWeb(nil)
	for i, keys := range []string{"", f.dir + "/keys"} {
		f.site = f.on(f.startServer(stores, "--key-file="+keys, "--operation-retention=876000h"))
		s := f.forStack()
		s.initCluster(&kdumgrv1.InitClusterRequest{ClusterId: "edge1", Kubeconfig: string(kubeconfig), Labels: map[string]string{"site": "north"}})
		s.add(fmt.Sprint("vendor", i), repo.url+"?signature=1", login())
		s.apply(s.stack(s.app("app", nil)))
		s.named("nf").install(s.chartOf(configMap, fmt.Sprint("# ", i)), sensitive(set("value=1")), pullSecret("pull", password), requestID("1"),
			postRender(&kdumgrv1.PostRender{Labels: map[string]string{"site": "north"}}))
		require.Error(f, errOf(s.named("nf").tryUpgrade(chart(s.chartOf("{{ fail `no` }}")))))
		s.named("gone").install(s.pack(nil))
		s.named("gone").uninstall()
		if keys != "" {
			f.lists(func(file string, resp proto.Message) { f.save(file, []byte(protojson.Format(resp)+"\n")) })
			s.cluster = "edge2"
			s.initCluster(&kdumgrv1.InitClusterRequest{ClusterId: s.cluster, Kubeconfig: string(kubeconfig)})
			s.named("held").install(s.chartOf(loadBalancer), async)
			s.awaitGate()
		}
		require.NoError(f, stop(f.server))
	}
	if f.data == "" {
		f.output(f.tool(sandbox.Mongodump, "--uri="+lab.mongo+f.namespace, "--out="+f.dir))
		require.NoError(f, os.Rename(filepath.Join(f.dir, f.namespace), f.dir+"/database"))
		return
	}
	require.NoError(f, os.CopyFS(f.dir+"/data", os.DirFS(f.data)))
}

// open starts today's server on a copy of the stores.
func (f fixture) open() {
	if f.data == "" {
		f.output(f.tool(sandbox.Mongorestore, "--uri="+lab.mongo, "--db="+f.namespace, f.dir+"/database"))
	} else {
		require.NoError(f, os.CopyFS(f.data, os.DirFS(f.dir+"/data")))
	}
	// The stores' clusters and repositories are long gone, and their ports may be anybody's.
	keys := f.contents(f.dir + "/keys")
	f.site = f.on(f.startServer(f.stores(), f.keyFile(keys), "--egress-deny=0.0.0.0/0"))
	f.lists(func(file string, resp proto.Message) {
		want := resp.ProtoReflect().New().Interface()
		require.NoError(f, protojson.Unmarshal([]byte(f.contents(filepath.Join(f.dir, file))), want))
		require.True(f, proto.Equal(want, resp), "%s is now %s", file, protojson.Format(resp))
	})
	instances := f.in("").instances()
	require.Len(f, instances, 4)
	for _, instance := range instances {
		f.inspect(byDigest(instance.GetChartDigest()))
	}
	held, err := f.server.ListOperations(f.ctx, &kdumgrv1.ListOperationsRequest{Name: "held"})
	require.NoError(f, err)
	// It has got as far as its cluster, so its request, its journal and its kubeconfig were read.
	require.Equal(f, string(kdu.AddressDenied), f.ended(held.GetOperations()[0].GetId()).GetError().GetReason())
	require.NoError(f, stop(f.server))
	// This opens every record and file that has a secret.
	f.says("reseal", f.stores(), f.keyFile(seal.NewKey(), keys))
}

func TestStoresOfEarlierReleasesOpenWhole(t *testing.T) {
	t.Parallel()
	dirs, err := filepath.Glob("../../compat/[0-9]*")
	require.NoError(t, err)
	if *newFixture != "" {
		dirs = []string{*newFixture}
	}
	require.NotEmpty(t, dirs)
	for _, dir := range dirs {
		for _, kind := range []string{"bbolt", "mongodb"} {
			t.Run(filepath.Base(dir)+"/"+kind, func(t *testing.T) {
				s := newSite(t)
				if *newFixture != "" {
					s.fixture(dir, kind).write()
					s = newSerialSite(t)
				}
				s.fixture(dir, kind).open()
			})
		}
	}
}
