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
	runTime = 20 * time.Second
	// restTime is how long a failure stands for the requests that were waiting with it.
	restTime = 2 * time.Second
	// unstatedLife is that of a token which names no end. A 401 ends any token.
	unstatedLife = time.Hour
)

// Plugin is a source of tokens. client-go's own runner has no timeout, hands over the server's whole
// environment, and copies what the program prints to the log.
type Plugin struct {
	path      string
	args, env []string

	mu      sync.Mutex
	failure error
	failed  time.Time
}

func newCall(path string, wanted *api.ExecConfig, cluster *api.Cluster, server string) (*Plugin, error) {
	// The two versions have the same fields.
	if !slices.Contains([]string{"client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"}, wanted.APIVersion) {
		return nil, errors.New("needs the apiVersion client.authentication.k8s.io/v1 or v1beta1")
	}
	info := credentialv1.ExecCredential{TypeMeta: metav1.TypeMeta{APIVersion: wanted.APIVersion, Kind: "ExecCredential"}}
	if wanted.ProvideClusterInfo {
		info.Spec.Cluster = &credentialv1.Cluster{Server: server, CertificateAuthorityData: cluster.CertificateAuthorityData}
	}
	text, err := json.Marshal(info)
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "KDUMGR_") || strings.HasPrefix(variable, "OTEL_")
	})
	for _, variable := range wanted.Env {
		env = append(env, variable.Name+"="+variable.Value)
	}
	return &Plugin{path: path, args: wanted.Args, env: append(env, "KUBERNETES_EXEC_INFO="+string(text))}, err
}

// Token runs the program.
func (c *Plugin) Token() (*oauth2.Token, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.failed) < restTime {
		return nil, c.failure
	}
	token, err := c.run()
	if err != nil {
		c.failed, c.failure = time.Now(), kdu.Errorf(kdu.CredentialsUnavailable,
			"the credential program %s %v. What it printed may be secret: run it where the server runs to see that", c.path, err)
		return nil, c.failure
	}
	return token, nil
}

func (c *Plugin) run() (*oauth2.Token, error) {
	ctx, cancel := context.WithTimeout(context.Background(), runTime)
	defer cancel()
	cmd := exec.CommandContext(ctx, c.path, c.args...)
	cmd.Env, cmd.Dir, cmd.WaitDelay = c.env, "/", time.Second
	printed, err := cmd.Output()
	var credential credentialv1.ExecCredential
	switch {
	case ctx.Err() != nil:
		return nil, fmt.Errorf("did not end within %s", runTime)
	case err != nil:
		return nil, fmt.Errorf("failed: %w", err)
	case json.Unmarshal(printed, &credential) != nil || credential.Status == nil || credential.Status.Token == "":
		return nil, errors.New("printed no ExecCredential with a token")
	}
	token := &oauth2.Token{AccessToken: credential.Status.Token, Expiry: time.Now().Add(unstatedLife)}
	if end := credential.Status.ExpirationTimestamp; end != nil {
		token.Expiry = end.Time
	}
	return token, nil
}
