// Package execplugin runs the exec credential plugins of kubeconfigs, as far as the operator's allowlist permits.
package execplugin

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
	"k8s.io/client-go/tools/clientcmd/api"
)

// pattern is a regular expression that must match a whole string. The zero value matches nothing.
type pattern struct{ whole *regexp.Regexp }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *pattern) UnmarshalText(text []byte) error {
	// Compile the expression alone first. Otherwise "a)|(b" would be accepted, and escape from the anchors.
	if _, err := regexp.Compile(string(text)); err != nil {
		return err
	}
	whole, err := regexp.Compile(`\A(?:` + string(text) + `)\z`)
	if err != nil {
		return err
	}
	p.whole = whole
	return nil
}

func (p pattern) matches(text string) bool { return p.whole != nil && p.whole.MatchString(text) }

// rule is one entry of the allowlist: a program, and how kubeconfigs may call it.
type rule struct {
	// Command is the program's name in kubeconfigs, and Path is the file that is run.
	Command, Path string
	Args          []pattern
	Env           map[string]pattern
	// Server and Proxy limit where the program's credentials are sent, because those carry kdumgr's own identity.
	Server, Proxy pattern
	// Config is for the settings that provideClusterInfo passes on, which can steer a program as its arguments do.
	Config pattern
}

// Allowlist is the content of the --allow-exec file. The zero value allows no program.
type Allowlist struct{ rules []rule }

// ParseAllowlist parses the --allow-exec file, and checks that its programs exist.
func ParseAllowlist(text []byte) (Allowlist, error) {
	var file struct{ Programs []rule }
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&file); err != nil && !errors.Is(err, io.EOF) {
		return Allowlist{}, err
	}
	if !errors.Is(decoder.Decode(&yaml.Node{}), io.EOF) {
		return Allowlist{}, errors.New("the file has more than one YAML document: put all programs in the first")
	}
	for i, r := range file.Programs {
		if r.Command == "" || !filepath.IsAbs(r.Path) || r.Server.whole == nil {
			return Allowlist{}, fmt.Errorf("programs[%d] needs a `command`, an absolute `path`, and a `server` to which its credentials may be sent", i)
		}
		if _, err := exec.LookPath(r.Path); err != nil {
			return Allowlist{}, fmt.Errorf("programs[%d]: %w", i, err)
		}
	}
	return Allowlist{file.Programs}, nil
}

// Permit returns the plugin that a kubeconfig asks for, if a rule allows it. The error continues a sentence whose
// subject is the kubeconfig's `exec`. It quotes no argument and no variable's value, since those may be secret.
func (a Allowlist) Permit(config *api.ExecConfig, cluster *api.Cluster) (*Plugin, error) {
	refusal := fmt.Errorf("runs the program %.200q, which is not in the server's --allow-exec", config.Command)
	for _, r := range a.rules {
		if config.Command != r.Command && config.Command != r.Path {
			continue
		}
		mismatch := r.mismatch(config, cluster)
		if mismatch == "" {
			return newPlugin(r, config, cluster)
		}
		refusal = fmt.Errorf("runs %q %s that the server's --allow-exec does not allow", r.Command, mismatch)
	}
	return nil, refusal
}

// mismatch names the first part of a kubeconfig that the rule does not allow. It returns "" if the rule allows everything.
func (r rule) mismatch(config *api.ExecConfig, cluster *api.Cluster) string {
	if !slices.EqualFunc(r.Args, config.Args, pattern.matches) {
		return "with arguments"
	}
	for _, variable := range config.Env {
		if !r.Env[variable.Name].matches(variable.Value) {
			return fmt.Sprintf("with a value of the variable %.100q", variable.Name)
		}
	}
	if !r.Server.matches(cluster.Server) {
		return "for a `server`"
	}
	// A kubeconfig chooses its own certificate authority, so its proxy could impersonate the allowed server.
	if cluster.ProxyURL != "" && !r.Proxy.matches(cluster.ProxyURL) {
		return "for a proxy"
	}
	if settings := settingsOf(config, cluster); settings != nil && r.Config.whole != nil && !r.Config.matches(string(settings)) {
		return "with settings in the cluster's extension " + settingsExtension
	}
	return ""
}
