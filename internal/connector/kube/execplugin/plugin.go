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

	"golang.org/x/oauth2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	credentialv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const (
	runTimeout = 20 * time.Second
	// errorTTL is how long a failed run's error is reused, so that the requests that waited for the run do not each repeat it.
	errorTTL = 2 * time.Second
	// defaultTokenTTL applies to a token without an expiry. A 401 ends any token sooner.
	defaultTokenTTL = time.Hour
)

// apiVersions has the supported versions of ExecCredential. They have the same fields.
var apiVersions = []string{"client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"}

// Plugin is an oauth2.TokenSource that runs a credential plugin. client-go's own runner is not used because it has
// no timeout, passes on the server's whole environment, and copies the plugin's stderr to the server's log.
type Plugin struct {
	path      string
	args, env []string

	mu       sync.Mutex
	lastErr  error
	failedAt time.Time
}

func newPlugin(path string, config *api.ExecConfig, cluster *api.Cluster, server string) (*Plugin, error) {
	if !slices.Contains(apiVersions, config.APIVersion) {
		return nil, errors.New("needs the apiVersion client.authentication.k8s.io/v1 or v1beta1")
	}
	info := credentialv1.ExecCredential{TypeMeta: metav1.TypeMeta{APIVersion: config.APIVersion, Kind: "ExecCredential"}}
	if config.ProvideClusterInfo {
		info.Spec.Cluster = &credentialv1.Cluster{Server: server, CertificateAuthorityData: cluster.CertificateAuthorityData}
	}
	infoJSON, err := json.Marshal(info)
	if err != nil {
		return nil, err
	}
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "KDUMGR_") || strings.HasPrefix(variable, "OTEL_")
	})
	for _, variable := range config.Env {
		env = append(env, variable.Name+"="+variable.Value)
	}
	return &Plugin{path: path, args: config.Args, env: append(env, "KUBERNETES_EXEC_INFO="+string(infoJSON))}, nil
}

// Token runs the plugin and returns its token. It does not cache tokens.
func (p *Plugin) Token() (*oauth2.Token, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.failedAt) < errorTTL {
		return nil, p.lastErr
	}
	token, err := p.run()
	if err != nil {
		p.failedAt = time.Now()
		p.lastErr = kdu.Errorf(kdu.CredentialsUnavailable,
			"the credential program %s %v. Its output may be secret, and is not shown: to see it, run the program on the server's machine",
			p.path, err)
		return nil, p.lastErr
	}
	return token, nil
}

func (p *Plugin) run() (*oauth2.Token, error) {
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
	var credential credentialv1.ExecCredential
	if err := json.Unmarshal(output, &credential); err != nil || credential.Status == nil || credential.Status.Token == "" {
		return nil, errors.New("did not print an ExecCredential with a token")
	}
	token := &oauth2.Token{AccessToken: credential.Status.Token, Expiry: time.Now().Add(defaultTokenTTL)}
	if expiry := credential.Status.ExpirationTimestamp; expiry != nil {
		token.Expiry = expiry.Time
	}
	return token, nil
}
