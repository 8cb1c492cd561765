package harness

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/metadata"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// WaitTimeout is how long a test waits for something that should happen at once, on a machine that may be busy.
const WaitTimeout = time.Minute

// Fixture is one test's release: a name in a namespace that does not exist yet, reached through one server.
type Fixture struct {
	*testing.T
	Ctx                context.Context
	Server             *sandbox.Server
	ClusterID          string
	Namespace, Release string
}

var notName = regexp.MustCompile(`[^a-z0-9]+`)

// uniqueName adds a random number to a name. A counter would not do, since several test binaries share the cluster.
func uniqueName(stem string) string { return fmt.Sprintf("%.40s-%09d", stem, rand.IntN(1e9)) }

// NewFixture makes the test parallel, and returns its fixture on the package's shared server.
func NewFixture(t *testing.T) *Fixture {
	t.Helper()
	t.Parallel()
	return NewSerialFixture(t)
}

// NewSerialFixture is NewFixture without the call of t.Parallel.
func NewSerialFixture(t *testing.T) *Fixture {
	t.Helper()
	sandbox.Require(t, StartEnv())
	stem := notName.ReplaceAllString(strings.ToLower(strings.TrimPrefix(t.Name(), "Test")), "-")
	return &Fixture{T: t, Ctx: t.Context(), Server: Env.Server, ClusterID: SharedCluster, Namespace: uniqueName(stem), Release: "nf"}
}

// Named returns the fixture of another release in the same namespace.
func (f *Fixture) Named(name string) *Fixture {
	other := *f
	other.Release = name
	return &other
}

// InNamespace returns the fixture of the same release name in another namespace. With "", requests name no namespace.
func (f *Fixture) InNamespace(namespace string) *Fixture {
	other := *f
	other.Namespace = namespace
	return &other
}

// OnServer returns a fixture that reaches the same release through another server.
func (f *Fixture) OnServer(server *sandbox.Server) *Fixture {
	other := *f
	other.Server = server
	return &other
}

// WithToken returns a fixture whose calls carry a bearer token.
func (f *Fixture) WithToken(token string) *Fixture {
	other := *f
	other.Ctx = metadata.NewOutgoingContext(f.Ctx, metadata.Pairs("authorization", "Bearer "+token))
	return &other
}

// RegisterCluster registers the kubeconfig under a new cluster id, and returns a fixture that uses this id.
func (f *Fixture) RegisterCluster(kubeconfig string) *Fixture {
	f.Helper()
	other := *f
	other.ClusterID = uniqueName("cluster")
	_, err := f.Server.InitCluster(f.Ctx, &kdumgrv1.InitClusterRequest{ClusterId: other.ClusterID, Kubeconfig: kubeconfig})
	require.NoError(f, err)
	return &other
}

// WithOwnClusterID registers the shared cluster under a new id, so that no other test sees the fixture's repositories.
func (f *Fixture) WithOwnClusterID() *Fixture {
	return f.RegisterCluster(string(Env.Cluster.Kubeconfig))
}

// WithoutCluster returns a fixture whose calls name no cluster.
func (f *Fixture) WithoutCluster() *Fixture {
	other := *f
	other.ClusterID = ""
	return &other
}
