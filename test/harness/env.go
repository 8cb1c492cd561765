// Package harness is what the end-to-end tests in test/e2e have in common. The tests run real kdumgr processes
// against a real control plane and a real MongoDB, and call them through gRPC.
//
// A test begins with NewFixture, which gives the test a namespace of its own. The fixture's methods call the server
// and read the cluster. A method whose name begins with Try returns the call's error; the others fail the test.
// The tests import this package with a dot, so a capitalized name without a package is defined here.
package harness

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/restmapper"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// SharedCluster is the id under which Env.Server knows Env.Cluster.
const SharedCluster = "edge1"

// RepoRoot is the repository's root, seen from the working directory of a package in test/e2e.
const RepoRoot = "../../.."

// slowRenders gives a render more time, since the race detector and the other tests slow it down.
const slowRenders = "--max-render-time=3m"

// noMonitoring applies unless a test gives --monitor-interval, since many tests count or disturb the requests of one operation.
const noMonitoring = "KDUMGR_MONITOR_INTERVAL=0"

// noExitDelay stops a program that was built with the race detector from sleeping for a second before it exits.
const noExitDelay = "GORACE=atexit_sleep_ms=0"

// Env is what the tests of one package share. NewFixture and StartEnv fill it in.
var Env struct {
	// Under `make test`, the other packages use the same binary, cluster and MongoDB at the same time.
	sandbox.Shared
	// Sandbox owns the processes that this package starts.
	Sandbox *sandbox.Sandbox
	// Server keeps its records and files in the MongoDB database Database.
	Server   *sandbox.Server
	Database string

	dynamic dynamic.Interface
	mapper  *restmapper.DeferredDiscoveryRESTMapper
}

// Main is the body of a package's TestMain. It runs so many tests at once, unless -parallel is given.
// The tests mostly wait, so that number does not depend on the number of cores.
func Main(m *testing.M, parallel int) {
	if err := run(m, parallel); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// MainForLargeInput is Main for a package whose servers are all of BinaryForLargeInput.
func MainForLargeInput(m *testing.M, parallel int) {
	largeInput = true
	Main(m, parallel)
}

var largeInput bool

// BinaryForLargeInput returns the kdumgr for a test that mostly unpacks and renders large charts. The race detector makes that
// work many times slower, so this binary has the detector only under `make test-full`.
func BinaryForLargeInput() string {
	if Full() {
		return Env.Binary
	}
	return Env.PlainBinary
}

// run leaves the exit status of failed tests to the testing package, which exits with it once TestMain returns.
func run(m *testing.M, parallel int) error {
	if err := flag.Set("test.parallel", fmt.Sprint(parallel)); err != nil {
		return err
	}
	box, err := sandbox.New()
	if err != nil {
		return err
	}
	Env.Sandbox = box
	m.Run()
	var stopErr error
	if Env.Server != nil {
		stopErr = StopServer(Env.Server)
	}
	return errors.Join(stopErr, box.Close())
}

// StartEnv fills in Env on its first call.
var StartEnv = sync.OnceValue(func() error {
	ctx := context.Background()
	var err error
	Env.Shared, err = Env.Sandbox.StartShared(ctx)
	if err != nil {
		return err
	}
	if largeInput {
		Env.Binary = BinaryForLargeInput()
	}
	Env.dynamic, err = dynamic.NewForConfig(Env.Cluster.Config)
	if err != nil {
		return err
	}
	Env.mapper = restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(Env.Cluster.Client.Discovery()))
	Env.Database = uniqueName("shared")
	Env.Server, err = startServer(ctx, Env.Binary, nil, []string{"--mongo-uri=" + Env.MongoURI + Env.Database})
	if err != nil {
		return err
	}
	_, err = Env.Server.InitCluster(ctx, &kdumgrv1.InitClusterRequest{ClusterId: SharedCluster, Kubeconfig: string(Env.Cluster.Kubeconfig)})
	return err
})

func startServer(ctx context.Context, binary string, env, args []string) (*sandbox.Server, error) {
	return Env.Sandbox.StartKdumgrWith(ctx, binary, append([]string{noExitDelay, noMonitoring}, env...), append([]string{slowRenders}, args...)...)
}

// StopServer ends a server gracefully. It returns an error if the server has logged a data race, an internal error or a panic.
func StopServer(server *sandbox.Server) error {
	_ = server.Conn.Close()
	var exit error
	if server.Signal(syscall.SIGTERM) == nil {
		exit = server.Wait()
	}
	log := server.Log()
	for _, fault := range []string{"DATA RACE", "internal error", "panic"} {
		if at := strings.Index(log, fault); at >= 0 {
			return fmt.Errorf("the server logged: %s", log[at:min(len(log), at+6000)])
		}
	}
	return exit
}

// RepoPath returns the path of a file that is named from the repository's root.
func RepoPath(name string) string { return filepath.Join(RepoRoot, name) }
