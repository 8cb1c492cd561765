package server

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/kdumgr/kdumgr/internal/store/mongodb"
	. "github.com/kdumgr/kdumgr/test/harness"
)

// The tests share this MongoDB. Since it refuses a query without an index, each query that they cause must have one.
func TestMongoDBRefusesAQueryWithNoIndex(t *testing.T) {
	f := NewFixture(t)
	db, err := mongodb.Connect(f.Ctx, Env.MongoURI, Env.Database)
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Client().Disconnect(f.Ctx)) }()
	require.ErrorContains(t, db.Collection("clusters").FindOne(f.Ctx, bson.M{"format": 1}).Err(), "notablescan")
}

func TestServeRefusesBadSettings(t *testing.T) {
	f := NewFixture(t)
	const free = "--listen=127.0.0.1:0"
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		require.Contains(t, f.ServeFails(nil, "--listen="+address), "not a loopback address")
	}
	require.Contains(t, f.ServeFails([]string{"KDUMGR_LISTEN=0.0.0.0:0"}), "not a loopback address")
	require.Contains(t, f.ServeFails([]string{"KDUMGR_LISTEN=0.0.0.0:0", "KDUMGR_MONGO_URI=postgres://db"}, free), "--mongo-uri")
	require.Contains(t, f.ServeFails(nil, free, "--files=s3://bucket"), "--files")
	require.Contains(t, f.ServeFails([]string{"KDUMGR_LEASE_TTL=15"}, free), "KDUMGR_LEASE_TTL")
	require.Contains(t, f.ServeFails(nil, free, "--workers=0"), "--workers")

	silent := f.ListenTCP(func(net.Conn) {})
	out := f.ServeFails(nil, free, "--mongo-uri=mongodb://user:hunter2@"+silent+"/db?serverSelectionTimeoutMS=200")
	require.Contains(t, out, silent)
	require.NotContains(t, out, "hunter2")

	dir := t.TempDir()
	f.StartServer("--data-dir=" + dir)
	require.Contains(t, f.ServeFails(nil, free, "--data-dir="+dir), "in use by another kdumgr")
}

func TestFilesGoToGridFS(t *testing.T) {
	f := NewFixture(t)
	for database, flag := range map[string]string{"beside-records": "--mongo-uri=" + Env.MongoURI + "beside-records",
		"files": "--files=" + Env.MongoURI} {
		id := f.OnServer(f.StartServer(flag)).RegisterCluster(string(Env.Cluster.Kubeconfig)).ClusterID
		db, err := mongodb.Connect(f.Ctx, Env.MongoURI, database)
		require.NoError(t, err)
		require.NoError(t, db.Collection("fs.files").FindOne(f.Ctx, bson.M{"filename": id + "/.kube/config"}).Err())
		require.NoError(t, db.Client().Disconnect(f.Ctx))
	}
}

func TestMessagesMayPassGRPCsDefaultLimit(t *testing.T) {
	f := NewFixture(t)
	// Helm ignores what is in charts/ under a name that begins with "_", so these files do not count towards the release.
	bulk := Files{}
	for _, name := range []string{"a", "b", "c"} {
		bulk["charts/_unused/"+name] = RandomBytes(4 << 20)
	}
	archive := f.Pack(bulk)
	require.Greater(t, len(archive), 12<<20)
	f.Install(archive)
	f.Upgrade()
}
