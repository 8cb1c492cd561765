package sandbox

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Cluster is a running control plane.
type Cluster struct {
	// Config has an administrator's credentials, inline.
	Config *rest.Config
	// Client uses Config.
	Client kubernetes.Interface
	// Kubeconfig is Config as text, and KubeconfigFile holds that text.
	Kubeconfig     []byte
	KubeconfigFile string

	dir, certFile, keyFile string
	apiServer              *Process
	apiServerArgs          []string
}

// StartCluster runs etcd, the API server, the controller manager, the scheduler and one node, and
// returns once a pod can be created and scheduled. Without conda it returns ErrNoInstaller.
func (s *Sandbox) StartCluster(ctx context.Context) (*Cluster, error) {
	c, err := s.StartAPIServer(ctx)
	if err != nil {
		return nil, err
	}
	common := []string{"--kubeconfig=" + c.KubeconfigFile, "--leader-elect=false", "--secure-port=0",
		"--kube-api-qps=200", "--kube-api-burst=400"}
	if s.isKubernetesBefore(23) {
		// These versions would also serve plain HTTP, on all addresses.
		common = append(common, "--port=0")
	}
	controllers, err := s.startTool(ctx, s.kubernetes("kube-controller-manager"), append(common,
		"--service-account-private-key-file="+c.keyFile,
		"--root-ca-file="+c.certFile,
		// With a shorter period, the controller marks the node and all its pods not ready on a busy machine, and the pods never recover.
		"--node-monitor-grace-period=1h",
	)...)
	if err != nil {
		return nil, err
	}
	if _, err := s.startTool(ctx, s.kubernetes("kube-scheduler"), common...); err != nil {
		return nil, err
	}
	if err := s.startNode(ctx, c); err != nil {
		return nil, err
	}
	return c, controllers.Await(ctx, c.checkAcceptsPods)
}

// StartAPIServer runs etcd and the API server alone: a cluster that stores objects but has no controllers.
func (s *Sandbox) StartAPIServer(ctx context.Context) (*Cluster, error) {
	// Install the tools first. During an install, another program could take a port that has been chosen but not yet bound.
	for _, tool := range []Tool{etcd, s.kubernetes("kube-apiserver")} {
		if _, err := tool.Path(ctx); err != nil {
			return nil, err
		}
	}
	ports, err := freePorts(3)
	if err != nil {
		return nil, err
	}
	etcdURL, peerURL, apiPort := "http://127.0.0.1:"+ports[0], "http://127.0.0.1:"+ports[1], ports[2]
	c, err := s.newCluster("https://127.0.0.1:" + apiPort)
	if err != nil {
		return nil, err
	}
	_, err = s.startTool(ctx, etcd, "--data-dir="+filepath.Join(c.dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+etcdURL, "--advertise-client-urls="+etcdURL,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL)
	if err != nil {
		return nil, err
	}
	c.apiServerArgs = []string{
		"--etcd-servers=" + etcdURL,
		"--bind-address=127.0.0.1", "--secure-port=" + apiPort,
		"--tls-cert-file=" + c.certFile, "--tls-private-key-file=" + c.keyFile, "--client-ca-file=" + c.certFile,
		"--service-account-key-file=" + c.keyFile, "--service-account-signing-key-file=" + c.keyFile,
		"--service-account-issuer=" + c.Config.Host,
		"--authorization-mode=RBAC", "--allow-privileged", "--kubelet-preferred-address-types=InternalIP",
		// Service addresses are on loopback too, so that the API server stays on loopback even when it calls a chart's webhook.
		"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=127.100.0.0/16",
	}
	if !s.isKubernetesBefore(27) {
		// This etcd cannot report watch progress, without which streamed lists hang.
		c.apiServerArgs = append(c.apiServerArgs, "--feature-gates=WatchList=false")
	}
	if s.isKubernetesBefore(20) {
		c.apiServerArgs = append(c.apiServerArgs, "--insecure-port=0")
	}
	return c, s.RunAPIServer(ctx, c)
}

func (s *Sandbox) isKubernetesBefore(minor uint) bool {
	return version.MustParseGeneric(s.KubernetesVersion).LessThan(version.MajorMinor(1, minor))
}

// KillAPIServer ends a cluster's API server. RunAPIServer starts it again.
func (c *Cluster) KillAPIServer() {
	if c.apiServer.Signal(os.Kill) == nil {
		_ = c.apiServer.Wait() // A killed process always ends with an error.
	}
}

// RunAPIServer starts a cluster's API server, and returns once it is ready.
func (s *Sandbox) RunAPIServer(ctx context.Context, c *Cluster) error {
	process, err := s.startTool(ctx, s.kubernetes("kube-apiserver"), c.apiServerArgs...)
	if err != nil {
		return err
	}
	c.apiServer = process
	return c.apiServer.Await(ctx, func(ctx context.Context) error {
		return c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}

func (s *Sandbox) newCluster(url string) (*Cluster, error) {
	dir, err := os.MkdirTemp(s.Dir, "cluster-")
	if err != nil {
		return nil, err
	}
	certPEM, keyPEM, err := NewIdentity()
	if err != nil {
		return nil, err
	}
	c, err := newClusterClient(url, certPEM, keyPEM, filepath.Join(dir, "kubeconfig"))
	if err != nil {
		return nil, err
	}
	c.dir, c.certFile, c.keyFile = dir, filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	return c, errors.Join(
		os.WriteFile(c.certFile, certPEM, 0o600),
		os.WriteFile(c.keyFile, keyPEM, 0o600),
		os.WriteFile(c.KubeconfigFile, c.Kubeconfig, 0o600),
	)
}

// newClusterClient returns a Cluster with only its exported fields. It reads and writes no file.
func newClusterClient(url string, certPEM, keyPEM []byte, kubeconfigFile string) (*Cluster, error) {
	config := &rest.Config{
		Host:            url,
		TLSClientConfig: rest.TLSClientConfig{CAData: certPEM, CertData: certPEM, KeyData: keyPEM},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Config: config, Client: client, KubeconfigFile: kubeconfigFile}
	c.Kubeconfig, err = clientcmd.Write(*c.NewKubeconfig())
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Entry is the name of the only cluster, user and context in the sandbox's kubeconfigs.
const Entry = "sandbox"

// NewKubeconfig returns the administrator's kubeconfig, for the caller to alter.
func (c *Cluster) NewKubeconfig() *clientcmdapi.Config {
	return &clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{Entry: {Server: c.Config.Host, CertificateAuthorityData: c.Config.CAData}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{Entry: {ClientCertificateData: c.Config.CertData,
			ClientKeyData: c.Config.KeyData}},
		Contexts:       map[string]*clientcmdapi.Context{Entry: {Cluster: Entry, AuthInfo: Entry}},
		CurrentContext: Entry,
	}
}
