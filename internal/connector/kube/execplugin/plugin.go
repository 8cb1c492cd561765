package execplugin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	credentialv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const (
	runTimeout = 20 * time.Second
	// rerunDelay is how long the result of a run is reused even if it is an error or has expired, so that the requests that
	// waited for the run do not each repeat it.
	rerunDelay = 2 * time.Second
	// maxAge is when the plugin runs again if it has given no expirationTimestamp. A 401 ends any credential sooner.
	maxAge = time.Hour
)

// apiVersions has the supported versions of ExecCredential. They have the same fields.
var apiVersions = []string{"client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"}

// Plugin runs a credential plugin. It is safe for concurrent use. client-go's own runner is not used because it has
// no timeout, passes on the server's whole environment, and copies the plugin's stderr to the server's log.
type Plugin struct {
	path      string
	args, env []string
	// advice is added to the error of a failed run.
	advice string

	mu sync.Mutex
	// current is nil before the first successful run, and after a rejection.
	current *Credential
	lastErr error
	ranAt   time.Time
}

func newPlugin(r rule, config *api.ExecConfig, cluster *api.Cluster) (*Plugin, error) {
	if !slices.Contains(apiVersions, config.APIVersion) {
		return nil, errors.New("needs the apiVersion client.authentication.k8s.io/v1 or v1beta1")
	}
	plugin := &Plugin{path: r.Path, args: config.Args}
	info := credentialv1.ExecCredential{TypeMeta: metav1.TypeMeta{APIVersion: config.APIVersion, Kind: "ExecCredential"}}
	if config.ProvideClusterInfo {
		info.Spec.Cluster = clusterInfo(cluster)
	}
	if settings := settingsOf(config, cluster); r.Config.whole != nil && settings != nil {
		info.Spec.Cluster.Config.Raw = settings
	} else if settings != nil {
		plugin.advice = ". It was not given the cluster's extension " + settingsExtension + ", because its entry in --allow-exec has no `config`"
	}
	infoJSON, err := json.Marshal(info)
	if err != nil {
		return nil, err
	}
	plugin.env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "KDUMGR_") || strings.HasPrefix(variable, "OTEL_")
	})
	for _, variable := range config.Env {
		plugin.env = append(plugin.env, variable.Name+"="+variable.Value)
	}
	plugin.env = append(plugin.env, "KUBERNETES_EXEC_INFO="+string(infoJSON))
	return plugin, nil
}

// Credential returns the plugin's last credential, or runs the plugin if that credential has expired or was rejected.
func (p *Plugin) Credential() (*Credential, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	ranRecently := time.Since(p.ranAt) < rerunDelay
	switch {
	case p.current != nil && (ranRecently || time.Now().Before(p.current.expiry)):
		return p.current, nil
	case p.lastErr != nil && ranRecently:
		return nil, p.lastErr
	}
	credential, err := p.run()
	p.ranAt, p.lastErr = time.Now(), nil
	if err == nil {
		p.current = credential
		return credential, nil
	}
	p.lastErr = kdu.Errorf(kdu.CredentialsUnavailable,
		"the credential program %s %v%s. Its output may be secret, and is not shown: to see it, run the program on the server's machine",
		p.path, err, p.advice)
	if p.current != nil {
		// The cluster may still accept the old credential. Otherwise Reject follows.
		return p.current, nil
	}
	return nil, p.lastErr
}

// Reject notes that the cluster does not accept a credential. It does nothing if the plugin has run again since.
func (p *Plugin) Reject(credential *Credential) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current == credential {
		p.current = nil
	}
}

func (p *Plugin) run() (*Credential, error) {
	ctx, cancel := context.WithTimeout(context.Background(), runTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, p.path, p.args...)
	cmd.Env, cmd.Dir, cmd.WaitDelay = p.env, "/", time.Second
	output, err := cmd.Output()
	if ctx.Err() != nil {
		return nil, fmt.Errorf("did not finish within %s", runTimeout)
	}
	if err != nil {
		return nil, fmt.Errorf("failed: %w", err)
	}
	return parseCredential(output)
}
