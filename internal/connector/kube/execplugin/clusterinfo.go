package execplugin

import (
	"encoding/json"

	credentialv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/tools/clientcmd/api"
)

// settingsExtension is the extension of a kubeconfig's cluster that a plugin gets as spec.cluster.config.
const settingsExtension = "client.authentication.k8s.io/exec"

// clusterInfo returns what provideClusterInfo tells a plugin, without the settings.
func clusterInfo(cluster *api.Cluster) *credentialv1.Cluster {
	return &credentialv1.Cluster{
		Server:                   cluster.Server,
		TLSServerName:            cluster.TLSServerName,
		InsecureSkipTLSVerify:    cluster.InsecureSkipTLSVerify,
		CertificateAuthorityData: cluster.CertificateAuthorityData,
		ProxyURL:                 cluster.ProxyURL,
		DisableCompression:       cluster.DisableCompression,
	}
}

// settingsOf returns the settings that a kubeconfig wants to pass to its plugin, or nil. They are JSON with sorted keys and
// no spaces, so that a pattern can describe them.
func settingsOf(config *api.ExecConfig, cluster *api.Cluster) []byte {
	extension := cluster.Extensions[settingsExtension]
	if !config.ProvideClusterInfo || extension == nil {
		return nil
	}
	// clientcmd has converted the extension from YAML to JSON of that form, and marshalling returns that text.
	settings, err := json.Marshal(extension)
	if err != nil {
		return nil
	}
	return settings
}
