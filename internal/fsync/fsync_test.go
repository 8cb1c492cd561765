package fsync

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/store/mongodb"
	"github.com/kdumgr/kdumgr/test/sandbox"
)

// osm stands for OSM, the other user of a file store. It uses the directory or the database directly.
type osm interface {
	write(name, content string)
	link(name, target string)
	// files returns a line for each entry that is not a directory: its name and permissions.
	files() []string
}

type osmDir struct {
	*testing.T
	root string
}

func (o osmDir) makeParents(name string) string {
	require.NoError(o, os.MkdirAll(filepath.Dir(filepath.Join(o.root, name)), 0o755))
	return filepath.Join(o.root, name)
}

func (o osmDir) write(name, content string) {
	require.NoError(o, os.WriteFile(o.makeParents(name), []byte(content), 0o644))
}
func (o osmDir) link(name, target string) {
	require.NoError(o, os.Symlink(target, o.makeParents(name)))
}

func (o osmDir) files() (lines []string) {
	require.NoError(o, fs.WalkDir(os.DirFS(o.root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		lines = append(lines, name+" "+info.Mode().Perm().String())
		return err
	}))
	return lines
}

type osmGridFS struct {
	*testing.T
	db *mongo.Database
}

// upload adds an entry, and leaves out directories and permissions, as OSM may.
func (o osmGridFS) upload(name, content, kind string) bson.ObjectID {
	withType := options.GridFSUpload().SetMetadata(bson.M{"type": kind})
	id, err := o.db.GridFSBucket().UploadFromStream(o.Context(), name, strings.NewReader(content), withType)
	require.NoError(o, err)
	return id
}

func (o osmGridFS) write(name, content string) { o.upload(name, content, "file") }
func (o osmGridFS) link(name, target string)   { o.upload(name, target, "sym") }
func (o osmGridFS) files() []string            { return o.list(bson.M{"$ne": "dir"}) }

// reverseSyncEmptyDisk does what OSM's reverse_sync does if OSM's disk has no file with the prefix.
func (o osmGridFS) reverseSyncEmptyDisk(prefix string) {
	_, err := o.db.Collection("fs.files").DeleteMany(o.Context(), bson.M{"filename": bson.M{"$regex": "^" + prefix}})
	require.NoError(o, err)
}

func (o osmGridFS) list(kind bson.M) (lines []string) {
	byName := options.Find().SetSort(bson.M{"filename": 1})
	cursor, err := o.db.Collection("fs.files").Find(o.Context(), bson.M{"metadata.type": kind}, byName)
	require.NoError(o, err)
	var entries []struct {
		Filename string
		Metadata struct{ Permissions uint32 }
	}
	require.NoError(o, cursor.All(o.Context(), &entries))
	for _, e := range entries {
		lines = append(lines, e.Filename+" "+fs.FileMode(e.Metadata.Permissions).String())
	}
	return lines
}

func TestDir(t *testing.T) {
	runConformanceSuite(t, func(t *testing.T) (*Store, osm) {
		parent := t.TempDir()
		osmDir{t, parent}.write("outside/.kube/config", "not in the store")
		root := filepath.Join(parent, "files")
		s, err := OpenDir(root)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, s.Close()) })
		return s, osmDir{t, root}
	})
}

func TestSlowUploadMayTakeLongerThanOneRequest(t *testing.T) {
	uri, err := sandbox.ForTest(t).StartMongo(t.Context())
	sandbox.Require(t, err)
	db, err := mongodb.Connect(t.Context(), uri, "files")
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Client().Disconnect(t.Context())) }()
	files := OpenGridFS(db).backend

	const longerThanOneRequest = 16 * time.Second
	pause, sender := io.Pipe()
	time.AfterFunc(longerThanOneRequest, func() { _ = sender.Close() })
	require.NoError(t, files.write(t.Context(), "chart", io.MultiReader(pause, strings.NewReader("late"))))
	stored, err := files.read(t.Context(), "chart")
	require.NoError(t, err)
	require.Equal(t, "late", string(stored))
}

func TestGridFS(t *testing.T) {
	uri, err := sandbox.ForTest(t).StartMongo(t.Context(), sandbox.IndexesOnly)
	sandbox.Require(t, err)
	open := func(t *testing.T) (*Store, osmGridFS) {
		db, err := mongodb.Connect(t.Context(), uri, rand.Text())
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, db.Client().Disconnect(context.WithoutCancel(t.Context()))) })
		return OpenGridFS(db), osmGridFS{t, db}
	}
	runConformanceSuite(t, func(t *testing.T) (*Store, osm) { return open(t) })

	t.Run("the newest entry counts, and a write leaves one whatever the clocks say", func(t *testing.T) {
		s, other := open(t)
		ahead := other.upload("edge1/.kube/config", "newest", "file")
		inAnHour := bson.M{"$set": bson.M{"uploadDate": time.Now().Add(time.Hour)}}
		_, err := other.db.Collection("fs.files").UpdateByID(t.Context(), ahead, inAnHour)
		require.NoError(t, err)
		other.write("edge1/.kube/config", "older")
		requireKubeconfig(t, s, "edge1", "newest")

		require.NoError(t, put(t, s, "edge1", []byte("ours")))
		requireKubeconfig(t, s, "edge1", "ours")
		require.Equal(t, []string{"edge1/.kube/config -rw-------"}, other.files())
		require.Equal(t, []string{"edge1 ----------", "edge1/.kube ----------"}, other.list(bson.M{"$eq": "dir"}))
		chunks, err := other.db.Collection("fs.chunks").CountDocuments(t.Context(), bson.M{})
		require.NoError(t, err)
		require.EqualValues(t, 1, chunks)
	})

	t.Run("a kubeconfig that kdumgr created outlasts OSM's reverse_sync", func(t *testing.T) {
		s, other := open(t)
		own, err := s.PutKubeconfig(t.Context(), "edge10", []byte("ours"), "")
		require.NoError(t, err)
		other.reverseSyncEmptyDisk("edge1")
		requirePlainKubeconfig(t, s, "edge10", "")
		requireKubeconfig(t, s, "edge10", "ours")
		require.NoError(t, s.RemoveKubeconfig(t.Context(), "edge10", own))
		require.Empty(t, other.files())

		// Once OSM has written the file, OSM may delete it.
		own, err = s.PutKubeconfig(t.Context(), "edge2", []byte("ours"), "")
		require.NoError(t, err)
		other.write("edge2/.kube/config", "OSM's")
		requireKubeconfig(t, s, "edge2", "OSM's")
		_, err = s.PutKubeconfig(t.Context(), "edge2", []byte("rotated"), own)
		require.NoError(t, err)
		other.reverseSyncEmptyDisk("edge2")
		_, err = s.Kubeconfig(t.Context(), "edge2")
		require.True(t, kdu.Is(err, kdu.KubeconfigNotFound), err)
	})
}

func requireKubeconfig(t *testing.T, s *Store, id kdu.ClusterID, want string) {
	t.Helper()
	text, err := s.Kubeconfig(t.Context(), id)
	require.NoError(t, err)
	require.Equal(t, want, string(text))
}

// runConformanceSuite runs the tests that every backend must pass.
func runConformanceSuite(t *testing.T, open func(*testing.T) (*Store, osm)) {
	t.Helper()
	for name, test := range map[string]func(*testing.T, *Store, osm){
		"kubeconfigs are where OSM has them":           kubeconfigsAreShared,
		"kubeconfigs are sealed with a key":            kubeconfigsAreSealedWithAKey,
		"resealing moves files to the current key":     resealingMovesFilesToTheCurrentKey,
		"charts are kept once, outside clusters":       chartsAreKeptOnce,
		"a chart that many calls send is written once": chartIsWrittenOnce,
		"spooled content has no name":                  spooledContentHasNoName,
		"links are followed, but not out":              linksStayInside,
		"only our own kubeconfig is removed":           onlyOurKubeconfigIsRemoved,
		"packages are read whole":                      packagesAreReadWhole,
		"packages reach no secret":                     packagesReachNoSecret,
		"packages have limits":                         packagesHaveLimits,
		"readers see whole files":                      readersSeeWholeFiles,
	} {
		t.Run(name, func(t *testing.T) {
			s, other := open(t)
			test(t, s, other)
		})
	}
}

func kubeconfigsAreShared(t *testing.T, s *Store, other osm) {
	other.write("abcd/.kube/config", "another cluster's")
	other.write("abc:2/.kube/config", "a package's")
	_, err := s.Kubeconfig(t.Context(), "abc")
	require.True(t, kdu.Is(err, kdu.KubeconfigNotFound), err)

	other.write("abc/.kube/config", "OSM's")
	requireKubeconfig(t, s, "abc", "OSM's")
	require.NoError(t, put(t, s, "abc", []byte("ours")))
	requireKubeconfig(t, s, "abc", "ours")
	requireKubeconfig(t, s, "abcd", "another cluster's")
	require.Len(t, other.files(), 3)
	require.Contains(t, other.files(), "abc/.kube/config -rw-------")
}

func onlyOurKubeconfigIsRemoved(t *testing.T, s *Store, other osm) {
	ours := kdu.DigestOf([]byte("ours"))
	for _, id := range []kdu.ClusterID{"alone", "shared", "replaced"} {
		require.NoError(t, put(t, s, id, []byte("ours")))
	}
	other.write("shared/.config/helm/repositories.yaml", "")
	other.write("replaced/.kube/config", "OSM's")
	for _, id := range []kdu.ClusterID{"alone", "alone", "shared", "replaced"} {
		require.NoError(t, s.RemoveKubeconfig(t.Context(), id, ours))
	}
	for name, want := range map[string]bool{
		"alone": false, "shared/.kube": false, "shared/.config/helm/repositories.yaml": true, "replaced/.kube/config": true,
	} {
		_, err := s.backend.stat(t.Context(), name)
		require.Equal(t, want, err == nil, name)
	}
}

func chartsAreKeptOnce(t *testing.T, s *Store, other osm) {
	archive := bytes.Repeat([]byte("several chunks "), 1<<17)
	digest := kdu.DigestOf(archive)
	_, err := s.Chart(t.Context(), digest)
	require.True(t, kdu.Is(err, kdu.ChartNotKept), err)
	for range 2 {
		require.NoError(t, s.PutChart(t.Context(), kdu.BlobOf(archive)))
	}
	got, err := readChart(t, s, digest)
	require.NoError(t, err)
	require.True(t, bytes.Equal(archive, got))
	hash := strings.TrimPrefix(string(digest), "sha256:")
	require.Equal(t, []string{"kdumgr/charts/sha256/" + hash + ".tgz -rw-------"}, other.files())

	other.write(chartPath(kdu.DigestOf([]byte("chart"))), "something else")
	_, err = readChart(t, s, kdu.DigestOf([]byte("chart")))
	require.ErrorContains(t, err, "damaged")

	for range 2 {
		require.NoError(t, s.RemoveChart(t.Context(), digest))
	}
	require.Len(t, other.files(), 1)
}

func readChart(t *testing.T, s *Store, digest kdu.Digest) ([]byte, error) {
	archive, err := s.Chart(t.Context(), digest)
	if err != nil {
		return nil, err
	}
	return archive.ReadAll(t.Context())
}

func spooledContentHasNoName(t *testing.T, s *Store, other osm) {
	for _, size := range []kdu.Bytes{0, maxInMemory - 1, maxInMemory, 3*kdu.MiB + 1} {
		content := make([]byte, size)
		_, _ = rand.Read(content)
		blob, discard, err := s.Spool(t.Context(), bytes.NewReader(content))
		require.NoError(t, err)
		require.Equal(t, kdu.DigestOf(content), blob.Digest)
		require.Equal(t, size, blob.Size)
		require.Empty(t, other.files())
		for range 2 {
			got, err := blob.ReadAll(t.Context())
			require.NoError(t, err)
			require.True(t, bytes.Equal(content, got))
		}
		discard()
		_, err = blob.ReadAll(t.Context())
		require.Equal(t, size >= maxInMemory, err != nil, "%d bytes: %v", size, err)
	}

	limit := kdu.Limit[kdu.Bytes]{Max: kdu.MiB, Flag: "max-test-size"}
	_, _, err := s.Spool(t.Context(), limit.Reader(rand.Reader, "the upload is larger than"))
	require.True(t, kdu.Is(err, kdu.LimitExceeded), err)
	require.True(t, s.spooled.TryAcquire(maxSpooled), "each spooled file has given its place back")
}

// countingBackend counts the writes that reach a backend.
type countingBackend struct {
	backend
	writes *atomic.Int32
}

func (c countingBackend) write(ctx context.Context, name string, content io.Reader) error {
	c.writes.Add(1)
	return c.backend.write(ctx, name, content)
}

func chartIsWrittenOnce(t *testing.T, s *Store, _ osm) {
	var writes atomic.Int32
	s.backend = countingBackend{s.backend, &writes}
	var calls errgroup.Group
	for range 20 {
		calls.Go(func() error {
			archive := kdu.BlobOf([]byte("chart"))
			if err := s.PutChart(t.Context(), archive); err != nil {
				return err
			}
			_, err := readChart(t, s, archive.Digest)
			return err
		})
	}
	require.NoError(t, calls.Wait())
	require.EqualValues(t, 1, writes.Load())
}

func linksStayInside(t *testing.T, s *Store, other osm) {
	other.write("real/.kube/config", "linked")
	other.link("by-file/.kube/config", "../../real/.kube/config")
	other.link("by-dir", "real")
	requireKubeconfig(t, s, "by-file", "linked")
	requireKubeconfig(t, s, "by-dir", "linked")

	other.link("up", "../outside")
	other.link("absolute", "/real")
	other.link("loop", "loop")
	for _, id := range []kdu.ClusterID{"up", "absolute", "loop"} {
		_, err := s.Kubeconfig(t.Context(), id)
		require.True(t, kdu.Is(err, kdu.StoreUnavailable), "%s: %v", id, err)
		require.Error(t, put(t, s, id, []byte("x")), id)
	}
}

func readersSeeWholeFiles(t *testing.T, s *Store, other osm) {
	const size = 600_000
	version := func(letter byte) []byte { return bytes.Repeat([]byte{letter}, size) }
	require.NoError(t, put(t, s, "edge1", version('a')))
	var users sync.WaitGroup
	for _, letter := range []byte("bcd") {
		users.Go(func() {
			for range 5 {
				assert.NoError(t, put(t, s, "edge1", version(letter)))
			}
		})
		users.Go(func() {
			for range 20 {
				if text, err := s.Kubeconfig(t.Context(), "edge1"); assert.NoError(t, err) {
					assert.Equal(t, size, bytes.Count(text, text[:1]))
				}
			}
		})
	}
	users.Wait()
	require.Equal(t, []string{"edge1/.kube/config -rw-------"}, other.files())
}

func put(t *testing.T, s *Store, id kdu.ClusterID, text []byte) error {
	_, err := s.PutKubeconfig(t.Context(), id, text, "")
	return err
}
