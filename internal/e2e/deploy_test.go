package e2e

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
	"github.com/kdumgr/kdumgr/internal/sandbox"
	"github.com/kdumgr/kdumgr/internal/seal"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// onLoopback keeps a container's listeners to this machine.
var onLoopback = strings.NewReplacer("=:50051", "=127.0.0.1:0", "=:9090", "=127.0.0.1:0")

// runPod starts a server with a pod's arguments, variables and Secrets, as a kubelet would.
func (s *site) runPod(pod corev1.PodSpec) *sandbox.Server {
	s.Helper()
	container, mounted := pod.Containers[0], files{}
	data := func(name string) map[string][]byte {
		secret, err := lab.cluster.Client.CoreV1().Secrets(s.namespace).Get(s.ctx, name, metav1.GetOptions{})
		require.NoError(s, err)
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
	require.Equal(s, "serve", container.Args[0])
	root := s.folder(mounted)
	for _, arg := range container.Args[1:] {
		args = append(args, strings.Replace(onLoopback.Replace(arg), "=/", "="+root+"/", 1))
	}
	return s.startServerWith(env, args...)
}

func TestOwnChartInstallsAndStartsAServer(t *testing.T) {
	s := newSite(t)
	own := s.packFS(os.DirFS("../../deploy/chart"))
	s.refused(errOf(s.tryInstall(own)), codes.InvalidArgument, kdu.TemplateError, "secrets.tls and policy")
	server, client := s.newIdentity(), s.newIdentity()
	secret := `{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {%s: %q, %s: %q}}`
	s.create(fmt.Sprintf(secret, "db", "uri", lab.mongo+s.namespace, "keys", seal.NewKey()),
		fmt.Sprintf(secret, "tls", "tls.crt", server.cert, "tls.key", server.key), fmt.Sprintf(secret, "clients", "ca.crt", client.cert, "unused", ""))
	s.patch("Namespace", s.namespace, "metadata: {labels: {pod-security.kubernetes.io/enforce: restricted, pod-security.kubernetes.io/warn: restricted}}")
	installed := s.install(own, strict, values(`
secrets: {mongodb: db, tls: tls, clientCA: clients, keys: db}
policy: {callers: [{name: osm, certificate: admin, grants: [{role: admin, clusters: ["*"]}]}]}
args: [--egress-allow=127.0.0.1]
env: [{name: KDUMGR_WORKERS, value: "4"}]`))
	require.Empty(t, installed.GetOperation().GetWarnings())
	require.Len(t, s.pods(), 2)
	s.eventually("one pod may be evicted", func() bool {
		return s.field("PodDisruptionBudget.policy", "nf-kdumgr", "status", "disruptionsAllowed") == "1"
	})

	pod := s.pods()[0].Spec
	inside := s.on(s.runPod(pod))
	for _, probe := range []*corev1.Probe{pod.Containers[0].StartupProbe, pod.Containers[0].LivenessProbe, pod.Containers[0].ReadinessProbe} {
		code, _ := inside.monitor(probe.HTTPGet.Path)
		require.Equal(t, http.StatusOK, code)
	}
	dir := s.folder(files{"ca": server.cert, "cert": client.cert, "key": client.key})
	inside.says(strings.ReplaceAll("cluster add edge1 --server-ca @ca --client-cert @cert --client-key @key --kubeconfig", "@", dir+"/"), lab.cluster.KubeconfigFile)
	require.Contains(t, inside.complains("cluster list --server-ca", dir+"/ca"), "UNAUTHENTICATED")
	require.Contains(t, s.stored(s.namespace), "kdumgr/clusters/edge1/kubeconfig")

	s.upgrade(strict, policy(kdumgrv1.ValuesPolicy_VALUES_POLICY_REPLACE), set("insecure=true,secrets.mongodb=db"))
}

func TestComposeFilesVariablesStartAServer(t *testing.T) {
	s := newSite(t)
	var compose struct {
		Services map[string]struct{ Environment map[string]string }
	}
	require.NoError(t, yaml.Unmarshal([]byte(s.contents("../../deploy/compose.yaml")), &compose))
	var env []string
	for name, value := range compose.Services["kdumgr"].Environment {
		env = append(env, onLoopback.Replace(name+"="+strings.Replace(value, "mongodb://mongodb:27017/kdumgr", lab.mongo+s.namespace, 1)))
		require.Contains(t, s.says("serve --help"), " --"+strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(name, "KDUMGR_"), "_", "-"))+" ")
	}
	s = s.on(s.startServerWith(env)).register(string(lab.cluster.Kubeconfig))
	require.Equal(t, 1, s.metric(`kdumgr_cluster_reachable{cluster="`+s.cluster+`"}`))
	require.Contains(t, s.stored(s.namespace), s.cluster)
}

// TestBackupRestoresAServer follows docs/deployment.md.
func TestBackupRestoresAServer(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"bbolt", "MongoDB"} {
		t.Run(kind, func(t *testing.T) {
			s := newSite(t)
			key, dir, restored := s.keyFile(seal.NewKey()), t.TempDir(), t.TempDir()
			before, after := "--data-dir="+dir, "--data-dir="+restored
			var fresh string
			if kind == "MongoDB" {
				mongod, address, err := lab.box.StartMongod(s.ctx)
				require.NoError(t, err)
				t.Cleanup(func() { require.NoError(t, mongod.Signal(syscall.SIGKILL)) })
				fresh = "mongodb://" + address + "/"
				before, after = "--mongo-uri="+lab.mongo+s.namespace, "--mongo-uri="+fresh+s.namespace
			}
			s = s.on(s.startServer(before, key, "--lease-ttl=2s")).register(string(lab.cluster.Kubeconfig))
			s.install(s.chartOf(configMap), set("value=1"), pullSecret("pull", password))
			held := s.named("held").install(s.chartOf(loadBalancer), async).GetOperation().GetId()
			s.awaitGate()
			if kind == "MongoDB" {
				s.output(s.tool(sandbox.Mongodump, "--uri="+lab.mongo+s.namespace, "--archive="+dir+"/backup"))
				s.kill()
				s.output(s.tool(sandbox.Mongorestore, "--uri="+fresh, "--archive="+dir+"/backup"))
			} else {
				require.NoError(t, stop(s.server))
				require.NoError(t, os.CopyFS(restored, os.DirFS(dir)))
			}
			require.NoError(t, os.RemoveAll(dir))

			s = s.on(s.startServer(after, key))
			s.openGate()
			s.succeeds(held)
			s.delete("Secret", "pull")
			require.Empty(t, s.upgrade(set("value=2")).GetOperation().GetWarnings(), "the chart is the kept one")
			require.Equal(t, "2", s.config("config")["value"])
			require.Contains(t, s.secret("pull", ".dockerconfigjson"), "sesame")
			require.Len(t, s.instances(), 2)
		})
	}
}

func TestExampleClientsWork(t *testing.T) {
	s := newSite(t)
	args := []string{s.server.Address, s.cluster, s.namespace, s.file("nrf.tgz", s.exampleChart())}
	const story = `(?s)installed revision 1.*service nrf-north at 127\.100\..*NAME_IN_USE.*uninstalled`
	require.Regexp(t, story, s.output(exec.CommandContext(s.ctx, "go", append([]string{"run", "../../examples/go"}, args...)...)))

	generated := t.TempDir()
	protos, err := filepath.Glob("../../proto/kdumgr/v1/*.proto")
	require.NoError(t, err)
	s.output(s.tool(sandbox.Python, append([]string{"-m", "grpc_tools.protoc", "-I../../proto", "--python_out=" + generated, "--grpc_python_out=" + generated}, protos...)...))
	python := s.tool(sandbox.Python, append([]string{"../../examples/python/client.py"}, args...)...)
	python.Env = []string{"PYTHONPATH=" + generated}
	require.Regexp(t, story, s.output(python))
}
