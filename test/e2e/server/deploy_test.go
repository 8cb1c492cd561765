package server

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/seal"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	. "github.com/kdumgr/kdumgr/test/harness"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// onLoopback moves a container's listeners to free loopback ports.
var onLoopback = strings.NewReplacer("=:50051", "=127.0.0.1:0", "=:8080", "=127.0.0.1:0", "=:9090", "=127.0.0.1:0")

// runPod starts a server with a pod's arguments, variables and Secrets, as a kubelet would.
func runPod(f *Fixture, pod corev1.PodSpec) *sandbox.Server {
	f.Helper()
	container, mounted := pod.Containers[0], Files{}
	data := func(name string) map[string][]byte {
		secret, err := Env.Cluster.Client.CoreV1().Secrets(f.Namespace).Get(f.Ctx, name, metav1.GetOptions{})
		require.NoError(f, err)
		return secret.Data
	}
	for _, mount := range container.VolumeMounts {
		volume := pod.Volumes[slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		for key, content := range data(volume.Secret.SecretName) {
			mounted[mount.MountPath+"/"+key] = string(content)
		}
	}
	var env, args []string
	for _, variable := range container.Env {
		if from := variable.ValueFrom; from != nil {
			variable.Value = string(data(from.SecretKeyRef.Name)[from.SecretKeyRef.Key])
		}
		env = append(env, variable.Name+"="+variable.Value)
	}
	require.Equal(f, "serve", container.Args[0])
	root := f.WriteDir(mounted)
	for _, arg := range container.Args[1:] {
		args = append(args, strings.Replace(onLoopback.Replace(arg), "=/", "="+root+"/", 1))
	}
	return f.StartServerWith(env, args...)
}

func listClustersOverHTTP(f *Fixture, host string, curlArgs ...string) string {
	return f.MustRun(f.Tool(sandbox.Curl, append(curlArgs, "--noproxy", "*", "--fail-with-body", "-H", "Host: "+host, "--json", "{}",
		f.Server.HTTPURL+kdumgrv1.ClusterService_ListClusters_FullMethodName)...))
}

func TestOwnChartInstallsAndStartsAServer(t *testing.T) {
	f := NewFixture(t)
	own := f.PackFS(os.DirFS(RepoPath("deploy/chart")))
	f.RequireError(ErrOf(f.TryInstall(own)), codes.InvalidArgument, kdu.TemplateError, "secrets.tls and policy")
	server, client := f.NewIdentity(), f.NewIdentity()
	secret := `{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {%s: %q, %s: %q}}`
	f.Create(fmt.Sprintf(secret, "db", "uri", Env.MongoURI+f.Namespace, "keys", seal.NewKey()),
		fmt.Sprintf(secret, "tls", "tls.crt", server.Cert, "tls.key", server.Key),
		fmt.Sprintf(secret, "clients", "ca.crt", client.Cert, "unused", ""))
	f.Patch("Namespace", f.Namespace,
		"metadata: {labels: {pod-security.kubernetes.io/enforce: restricted, pod-security.kubernetes.io/warn: restricted}}")
	installed := f.Install(own, Strict, Values(`
secrets: {mongodb: db, tls: tls, clientCA: clients, keys: db}
policy: {callers: [{name: osm, certificate: admin, grants: [{role: admin, clusters: ["*"]}]}]}
httpHosts: [kdumgr.example]
args: [--egress-allow=127.0.0.1]
env: [{name: KDUMGR_WORKERS, value: "4"}]`))
	require.Empty(t, installed.GetOperation().GetWarnings())
	require.Len(t, f.Pods(), 2)
	f.Eventually("one pod may be evicted", func() bool {
		return f.Field("PodDisruptionBudget.policy", "nf-kdumgr", "status", "disruptionsAllowed") == "1"
	})

	pod := f.Pods()[0].Spec
	inside := f.OnServer(runPod(f, pod))
	for _, probe := range []*corev1.Probe{pod.Containers[0].StartupProbe, pod.Containers[0].LivenessProbe,
		pod.Containers[0].ReadinessProbe} {
		code, _ := inside.Monitor(probe.HTTPGet.Path)
		require.Equal(t, http.StatusOK, code)
	}
	dir := f.WriteDir(Files{"ca": server.Cert, "cert": client.Cert, "key": client.Key})
	inside.CLI(strings.ReplaceAll("cluster add edge1 --server-ca @ca --client-cert @cert --client-key @key --kubeconfig", "@", dir+"/"),
		Env.Cluster.KubeconfigFile)
	require.Contains(t, inside.CLIFails("cluster list --server-ca", dir+"/ca"), "UNAUTHENTICATED")
	require.Contains(t, f.DumpDatabase(f.Namespace), "kdumgr/clusters/edge1/kubeconfig")

	require.Regexp(t, `name:http port:8080 .*targetPort:http`, f.Field("Service", "nf-kdumgr", "spec", "ports"))
	require.Contains(t, pod.Containers[0].Ports, corev1.ContainerPort{Name: "http", ContainerPort: 8080, Protocol: corev1.ProtocolTCP})
	for _, host := range []string{"nf-kdumgr." + f.Namespace + ".svc:8080", "kdumgr.example"} {
		require.Contains(t, listClustersOverHTTP(inside, host, "--cacert", dir+"/ca", "--cert", dir+"/cert", "--key", dir+"/key"), "edge1")
	}

	f.Upgrade(Strict, ValuesPolicy(kdumgrv1.ValuesPolicy_VALUES_POLICY_REPLACE), Set("insecure=true,secrets.mongodb=db,service.port=8080"))
	require.NotContains(t, f.Field("Service", "nf-kdumgr", "spec", "ports"), "targetPort:http", "a Service cannot have a port twice")
}

func TestComposeFilesVariablesStartAServer(t *testing.T) {
	f := NewFixture(t)
	var compose struct {
		Services map[string]struct {
			Environment map[string]string
			Ports       []string
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(f.ReadAll(RepoPath("deploy/compose.yaml"))), &compose))
	var env []string
	for name, value := range compose.Services["kdumgr"].Environment {
		env = append(env, onLoopback.Replace(name+"="+strings.Replace(value, "mongodb://mongodb:27017/kdumgr",
			Env.MongoURI+f.Namespace, 1)))
		require.Contains(t, f.CLI("serve --help"),
			" --"+strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(name, "KDUMGR_"), "_", "-"))+" ")
	}
	f = f.OnServer(f.StartServerWith(env)).RegisterCluster(string(Env.Cluster.Kubeconfig))
	require.Equal(t, 1, f.Metric(`kdumgr_cluster_reachable{cluster="`+f.ClusterID+`"}`))
	require.Contains(t, f.DumpDatabase(f.Namespace), f.ClusterID)
	require.Contains(t, compose.Services["kdumgr"].Ports, "127.0.0.1:8080:8080")
	require.Contains(t, listClustersOverHTTP(f, "kdumgr:8080"), f.ClusterID)
}

// TestBackupRestoresAServer follows docs/deployment.md.
func TestBackupRestoresAServer(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"bbolt", "MongoDB"} {
		t.Run(kind, func(t *testing.T) {
			f := NewFixture(t)
			key, dir, restored := f.KeyFileFlag(seal.NewKey()), t.TempDir(), t.TempDir()
			before, after := "--data-dir="+dir, "--data-dir="+restored
			var fresh string
			if kind == "MongoDB" {
				mongod, address, err := Env.Sandbox.StartMongod(f.Ctx)
				require.NoError(t, err)
				t.Cleanup(func() { require.NoError(t, mongod.Signal(syscall.SIGKILL)) })
				fresh = "mongodb://" + address + "/"
				before, after = "--mongo-uri="+Env.MongoURI+f.Namespace, "--mongo-uri="+fresh+f.Namespace
			}
			f = f.OnServer(f.StartServer(before, key, "--lease-ttl=2s")).RegisterCluster(string(Env.Cluster.Kubeconfig))
			f.Install(f.ChartOf(ConfigMap), Set("value=1"), PullSecret("pull", Password))
			held := f.Named("held").Install(f.ChartOf(LoadBalancer), Async).GetOperation().GetId()
			f.AwaitLoadBalancer()
			if kind == "MongoDB" {
				f.MustRun(f.Tool(sandbox.Mongodump, "--uri="+Env.MongoURI+f.Namespace, "--archive="+dir+"/backup"))
				f.KillServer()
				f.MustRun(f.Tool(sandbox.Mongorestore, "--uri="+fresh, "--archive="+dir+"/backup"))
			} else {
				require.NoError(t, StopServer(f.Server))
				require.NoError(t, os.CopyFS(restored, os.DirFS(dir)))
			}
			require.NoError(t, os.RemoveAll(dir))

			f = f.OnServer(f.StartServer(after, key))
			f.ReadyLoadBalancer()
			f.AwaitSuccess(held)
			f.Delete("Secret", "pull")
			require.Empty(t, f.Upgrade(Set("value=2")).GetOperation().GetWarnings(), "the chart is the kept one")
			require.Equal(t, "2", f.ConfigMap("config")["value"])
			require.Contains(t, f.Secret("pull", ".dockerconfigjson"), "sesame")
			require.Len(t, f.Instances(), 2)
		})
	}
}

func TestExampleClientsWork(t *testing.T) {
	f := NewFixture(t)
	args := []string{f.Server.Address, f.ClusterID, f.Namespace, f.WriteFile("nrf.tgz", f.ExampleChart())}
	const story = `(?s)installed revision 1.*service nrf-north at 127\.100\..*NAME_IN_USE.*uninstalled`
	require.Regexp(t, story, f.MustRun(exec.CommandContext(f.Ctx, "go", append([]string{"run", RepoPath("examples/go")}, args...)...)))

	generated := t.TempDir()
	protos, err := filepath.Glob(RepoPath("proto/kdumgr/v1/*.proto"))
	require.NoError(t, err)
	f.MustRun(f.Tool(sandbox.Python, append([]string{"-m", "grpc_tools.protoc", "-I" + RepoPath("proto"), "--python_out=" + generated,
		"--grpc_python_out=" + generated}, protos...)...))
	python := f.Tool(sandbox.Python, append([]string{RepoPath("examples/python/client.py")}, args...)...)
	python.Env = []string{"PYTHONPATH=" + generated}
	require.Regexp(t, story, f.MustRun(python))
}
