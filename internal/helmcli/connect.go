package helmcli

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/kdumgr/kdumgr/internal/client"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// settingsError is a fault in the settings that say how to reach the kdumgr server.
type settingsError struct{ error }

// server returns the client of the kdumgr server. Commands that only read local files never call it.
func (s *session) server() (*client.Client, error) {
	if s.client != nil {
		return s.client, nil
	}
	settings, err := readSettings()
	if err != nil {
		return nil, settingsError{err}
	}
	s.monitor = settings.monitor
	s.client, err = client.New(settings.Settings)
	if err != nil {
		return nil, settingsError{fmt.Errorf("kdumgr's settings: %w", err)}
	}
	return s.client, nil
}

func (s *session) disconnect() {
	if s.client != nil {
		s.client.Close()
	}
}

// cluster is the cluster that a command works on, reached with the caller's own credentials.
type cluster struct {
	*client.Client
	id, credentialsID, namespace string
}

// cluster sends the caller's credentials to the server, once in each run.
func (s *session) cluster() (cluster, error) {
	server, err := s.server()
	if err != nil {
		return cluster{}, err
	}
	if s.connected == nil {
		s.connected, err = s.connectCluster(server)
		if err != nil {
			return cluster{}, err
		}
	}
	return cluster{
		Client: server, id: s.connected.GetCluster().GetId(), credentialsID: s.connected.GetCredentialsId(), namespace: s.env.namespace(),
	}, nil
}

func (s *session) connectCluster(server *client.Client) (*kdumgrv1.ConnectClusterResponse, error) {
	if driver := os.Getenv("HELM_DRIVER"); driver != "" && driver != "secret" && driver != "secrets" {
		return nil, fmt.Errorf("HELM_DRIVER is %q, but kdumgr-helm supports only releases that are stored in Secrets", driver)
	}
	kubeconfig, err := s.env.kube.InlineKubeconfig(s.ctx)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", clusterUnreachable, err)
	}
	resp, err := server.ConnectCluster(s.ctx, &kdumgrv1.ConnectClusterRequest{
		Kubeconfig: kubeconfig, FileStoreId: fileStoreID(cmp.Or(s.env.kube.Kubeconfig, os.Getenv("KUBECONFIG"))), Monitor: s.monitor,
	})
	if reasonOf(err) == "INVALID_KUBECONFIG" || reasonOf(err) == "CLUSTER_FORBIDDEN" {
		return nil, inHelmsWords(clusterUnreachable, err)
	}
	return resp, explain(err)
}

// fileStoreID returns the id that a cluster has if its kubeconfig is OSM's, at <root>/<id>/.kube/config. The server checks that.
func fileStoreID(kubeconfigPath string) string {
	directory, isOSMsLayout := strings.CutSuffix(filepath.ToSlash(filepath.Clean(kubeconfigPath)), "/.kube/config")
	if !isOSMsLayout {
		return ""
	}
	return path.Base(directory)
}
