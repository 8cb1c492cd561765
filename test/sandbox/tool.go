// Package sandbox runs a real Kubernetes control plane and a real MongoDB on loopback, for the tests, the demo and
// the benchmark. kwok simulates the node, so pods get their statuses but no container runs. The package is never
// linked into kdumgr.
package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
)

// Tool is a program at a pinned version, installed on first use into the user's cache.
type Tool struct {
	program string
	// condaPackage is the conda-forge package and its version. It is empty for kwok and promtool, which are built with Go.
	condaPackage string
}

// The tools.
var (
	etcd       = Tool{"etcd", "etcd=3.4.16"}
	nginx      = Tool{"nginx", "nginx=1.30.0"}
	prometheus = Tool{"prometheus", "prometheus=2.34.0"}
	kwok       = Tool{program: "kwok"}

	Helm3        = Tool{"helm", "kubernetes-helm=3.19.0"}
	Helm4        = Tool{"helm", "kubernetes-helm=4.2.0"}
	Curl         = Tool{"curl", "curl=8.23.0"}
	Grpcurl      = Tool{"grpcurl", "grpcurl=1.9.3"}
	Kubectl      = Tool{"kubectl", "kubernetes-client=1.34.3"}
	Jq           = Tool{"jq", "jq=1.8.1"}
	Python       = Tool{"python", "grpcio-tools=1.78.1"}
	Mongodump    = Tool{"mongodump", "mongo-tools=100.13.0"}
	Mongorestore = Tool{"mongorestore", Mongodump.condaPackage}
	Buf          = Tool{"buf", "buf=1.66.0"}
	GolangciLint = Tool{"golangci-lint", "golangci-lint=2.12.2"}
	Promtool     = Tool{program: "promtool"}
)

const (
	kubernetesVersion = "1.34.3"
	mongoVersion      = "8.0.23"
	kwokModule        = "sigs.k8s.io/kwok"
	kwokVersion       = "v0.8.0"
	prometheusModule  = "github.com/prometheus/prometheus"
	// promtoolVersion is the module's version for Prometheus 3.13.5.
	promtoolVersion = "v0.313.5"
)

// kubernetes returns a program of the control plane, at the sandbox's version.
func (s *Sandbox) kubernetes(program string) Tool {
	return Tool{program, "kubernetes-server=" + s.KubernetesVersion}
}

func (s *Sandbox) mongod() Tool { return Tool{"mongod", "mongodb=" + s.MongoVersion} }

// ErrNoInstaller says that a tool is missing and that nothing here can install it.
var ErrNoInstaller = errors.New("the sandbox installs its programs from conda-forge: " +
	"put micromamba, mamba or conda on the PATH (https://mamba.readthedocs.io). " +
	"With Docker and no conda, only the demo and the store tests can run")

// Path returns the tool's executable, after installing it if need be.
func (t Tool) Path(ctx context.Context) (string, error) {
	prefix, err := t.prefix(ctx)
	return filepath.Join(prefix, "bin", t.program), err
}

func (t Tool) prefix(ctx context.Context) (string, error) {
	cache := os.Getenv("KDUMGR_TOOLS")
	if cache == "" {
		userCache, err := os.UserCacheDir()
		if err != nil {
			return "", err
		}
		cache = filepath.Join(userCache, "kdumgr", "tools")
	}
	name, install := strings.Replace(t.condaPackage, "=", "-", 1), t.installFromConda
	switch t {
	case kwok:
		name, install = "kwok-"+kwokVersion, installKwok
	case Promtool:
		name, install = "promtool-"+promtoolVersion, installPromtool
	}
	prefix := filepath.Join(cache, name)
	installed := filepath.Join(prefix, ".installed")
	if _, err := os.Stat(installed); err == nil {
		return prefix, nil
	}

	// Test packages run side by side, and conda's package cache does not support two installs at once.
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(cache, ".lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer func() { _ = lock.Unlock() }()
	if _, err := os.Stat(installed); err == nil {
		return prefix, nil
	}
	if err := os.RemoveAll(prefix); err != nil {
		return "", err
	}
	if err := install(ctx, prefix); err != nil {
		return "", fmt.Errorf("install %s: %w", name, err)
	}
	return prefix, os.WriteFile(installed, nil, 0o644)
}

func (t Tool) installFromConda(ctx context.Context, prefix string) error {
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if installer, err := exec.LookPath(name); err == nil {
			fmt.Fprintf(os.Stderr, "Installing %s into %s\n", t.condaPackage, prefix)
			_, err := output(exec.CommandContext(ctx, installer, "create", "--yes", "--quiet", "--prefix", prefix,
				"--override-channels", "--channel", "conda-forge", t.condaPackage))
			return err
		}
	}
	return ErrNoInstaller
}

// installKwok builds kwok, and copies the stages that come with it to prefix/stage.
func installKwok(ctx context.Context, prefix string) error {
	fmt.Fprintf(os.Stderr, "Building kwok %s into %s. This happens once, and takes about 2 minutes on two cores.\n", kwokVersion, prefix)
	defer reportProgress("building kwok")()
	if _, err := runGo(ctx, prefix, "install", kwokModule+"/cmd/kwok@"+kwokVersion); err != nil {
		return err
	}
	source, err := downloadModule(ctx, prefix, kwokModule+"@"+kwokVersion)
	if err != nil {
		return err
	}
	return os.CopyFS(filepath.Join(prefix, "stage"), os.DirFS(filepath.Join(source, "kustomize", "stage")))
}

// installPromtool builds promtool, which conda-forge's package of Prometheus does not have.
func installPromtool(ctx context.Context, prefix string) error {
	fmt.Fprintf(os.Stderr, "Building promtool %s into %s. This happens once, and takes some minutes.\n", promtoolVersion, prefix)
	defer reportProgress("building promtool")()
	source, err := downloadModule(ctx, prefix, prometheusModule+"@"+promtoolVersion)
	if err != nil {
		return err
	}
	// The module has a replace directive, so it can be built only from its own directory. The tag leaves out the clouds' libraries.
	_, err = runGo(ctx, prefix, "-C", source, "install", "-tags=remove_all_sd", "-ldflags=-w", "./cmd/promtool")
	return err
}

// downloadModule returns the directory with the source of a module, which is given as path@version.
func downloadModule(ctx context.Context, prefix, module string) (string, error) {
	text, err := runGo(ctx, prefix, "mod", "download", "-json", module)
	if err != nil {
		return "", err
	}
	var described struct{ Dir string }
	err = json.Unmarshal(text, &described)
	return described.Dir, err
}

// runGo runs the go command outside this module. It installs programs into prefix/bin.
func runGo(ctx context.Context, prefix string, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = filepath.Dir(prefix)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off", "GOBIN="+filepath.Join(prefix, "bin"))
	return output(cmd)
}

// reportProgress prints the elapsed time every 15 seconds, until stop is called.
func reportProgress(activity string) (stop func()) {
	start, done := time.Now(), make(chan struct{})
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(15 * time.Second):
				fmt.Fprintf(os.Stderr, "  still %s (%s)\n", activity, time.Since(start).Round(time.Second))
			}
		}
	})
	return func() {
		close(done)
		reporter.Wait()
	}
}

// output runs a command and returns its standard output. If the command fails, the error includes its standard error.
func output(cmd *exec.Cmd) ([]byte, error) {
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("%s: %w\n%s%s", cmd, err, out, exit.Stderr)
	}
	return out, err
}
