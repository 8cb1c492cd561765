package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/restmapper"

	"github.com/kdumgr/kdumgr/internal/sandbox"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// sharedCluster is the id under which the shared server knows the shared cluster.
const sharedCluster = "edge1"

// slowRenders allows for the race detector, and for the other tests.
const slowRenders = "--max-render-time=3m"

// lab is what all tests share. Each works in a namespace of its own.
var lab struct {
	box     *sandbox.Sandbox
	cluster *sandbox.Cluster
	dynamic dynamic.Interface
	mapper  *restmapper.DeferredDiscoveryRESTMapper
	mongo   string
	binary  string
	// server keeps its records and files in MongoDB.
	server *sandbox.Server
}

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them run at once than there are cores.
	_ = flag.Set("test.parallel", "4")
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "150")
	_ = flag.Set("rapid.nofailfile", "true")
	var err error
	if lab.box, err = sandbox.New(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	if lab.server != nil {
		err = stop(lab.server)
	}
	if err := errors.Join(err, lab.box.Close()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

var startLab = sync.OnceValue(func() (err error) {
	ctx := context.Background()
	if _, err := sandbox.Helm3.Path(ctx); err != nil {
		return err
	}
	var flags []string
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		flags = append(flags, "-race")
	}
	if lab.binary, err = lab.box.BuildKdumgr(ctx, flags...); err != nil {
		return err
	}
	if lab.cluster, err = lab.box.StartCluster(ctx); err != nil {
		return err
	}
	if lab.dynamic, err = dynamic.NewForConfig(lab.cluster.Config); err != nil {
		return err
	}
	lab.mapper = restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(lab.cluster.Client.Discovery()))
	if lab.mongo, err = lab.box.StartMongo(ctx, sandbox.IndexesOnly); err != nil {
		return err
	}
	if lab.server, err = lab.box.StartKdumgr(ctx, lab.binary, "--mongo-uri="+lab.mongo+"shared", slowRenders); err != nil {
		return err
	}
	_, err = lab.server.InitCluster(ctx, &kdumgrv1.InitClusterRequest{ClusterId: sharedCluster, Kubeconfig: string(lab.cluster.Kubeconfig)})
	return err
})

// stop ends a server gracefully, and reports a data race or an internal error in its life.
func stop(server *sandbox.Server) error {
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
