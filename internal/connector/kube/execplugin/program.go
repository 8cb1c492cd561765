// Package execplugin runs the credential programs that the operator lets kubeconfigs use.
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

// pattern is a regular expression that must match a whole text.
type pattern struct{ whole *regexp.Regexp }

// UnmarshalText reads one from the operator's file.
func (p *pattern) UnmarshalText(text []byte) (err error) {
	// On its own first, or "a)|(b" would escape from the anchors.
	if _, err = regexp.Compile(string(text)); err == nil {
		p.whole, err = regexp.Compile(`\A(?:` + string(text) + `)\z`)
	}
	return err
}

func (p pattern) matches(text string) bool { return p.whole != nil && p.whole.MatchString(text) }

// rule is one way to call one program.
type rule struct {
	// Command is its name in kubeconfigs, and Path what is run.
	Command, Path string
	Args          []pattern
	Env           map[string]pattern
	// Server and Proxy are where its tokens may be sent: they are the server's own identity.
	Server, Proxy pattern
}

// Allowlist is the content of --allow-exec. The zero value allows no program.
type Allowlist struct{ rules []rule }

// ParseAllowlist reads the operator's file.
func ParseAllowlist(text []byte) (Allowlist, error) {
	var file struct{ Programs []rule }
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&file); err != nil && !errors.Is(err, io.EOF) {
		return Allowlist{}, err
	}
	if !errors.Is(decoder.Decode(&yaml.Node{}), io.EOF) {
		return Allowlist{}, errors.New("it goes on after its first document")
	}
	for i, r := range file.Programs {
		if r.Command == "" || !filepath.IsAbs(r.Path) || r.Server.whole == nil {
			return Allowlist{}, fmt.Errorf("programs[%d] needs a command, an absolute path, and a server that its tokens may go to", i)
		}
		if _, err := exec.LookPath(r.Path); err != nil {
			return Allowlist{}, fmt.Errorf("programs[%d]: %w", i, err)
		}
	}
	return Allowlist{file.Programs}, nil
}

// Permit returns the call that a kubeconfig asks for, or why there can be none. That quotes no argument
// and no value, which may be secret.
func (a Allowlist) Permit(wanted *api.ExecConfig, cluster *api.Cluster, server string) (*Plugin, error) {
	fault := fmt.Errorf("runs the program %.200q, which is not in the server's --allow-exec", wanted.Command)
	for _, r := range a.rules {
		if wanted.Command == r.Command || wanted.Command == r.Path {
			if fault = r.check(wanted, cluster, server); fault == nil {
				return newCall(r.Path, wanted, cluster, server)
			}
			fault = fmt.Errorf("runs %q %w that the server's --allow-exec does not allow", r.Command, fault)
		}
	}
	return nil, fault
}

func (r rule) check(wanted *api.ExecConfig, cluster *api.Cluster, server string) error {
	if !slices.EqualFunc(r.Args, wanted.Args, pattern.matches) {
		return errors.New("with arguments")
	}
	for _, variable := range wanted.Env {
		if !r.Env[variable.Name].matches(variable.Value) {
			return fmt.Errorf("with a variable %.100q", variable.Name)
		}
	}
	if !r.Server.matches(server) {
		return errors.New("for a `server`")
	}
	// With an authority of its own, a kubeconfig could make its proxy pass for that server.
	if cluster.ProxyURL != "" && !r.Proxy.matches(cluster.ProxyURL) {
		return errors.New("for a proxy")
	}
	return nil
}
