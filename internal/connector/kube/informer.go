package kube

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// relistBackoff spaces the lists by about a second while lists or watches fail. client-go's default grows to a
// minute, which is too long for an operation to miss that its cluster is back, or for credentials that may list
// but not watch.
var relistBackoff = wait.Backoff{
	Duration: 500 * time.Millisecond, Factor: 2, Jitter: 0.25, Cap: time.Second, Steps: math.MaxInt,
}

// maxDeleted is how many deleted objects an informer remembers.
const maxDeleted = 128

// Informer keeps an up-to-date copy of the objects that a query selects, with client-go's Reflector.
// It is safe for concurrent use.
type Informer struct {
	client *Client
	query  Query
	store  *notifyingStore
}

// Snapshot is an Informer's content at one moment. Its objects are shared, and must not be changed.
type Snapshot struct {
	// Synced is false until the first list has succeeded.
	Synced bool
	// Objects is sorted by name.
	Objects []*Object
	// LastDeleted is the final state of the object that a query names, if a watch has reported its deletion.
	LastDeleted *Object
	// Err is the error of the latest list. While it is set, Objects may be out of date.
	Err error
}

// NewInformer returns an informer that is empty until it is run. It calls onChange, which must not block,
// whenever its snapshot may have changed.
func (c *Client) NewInformer(q Query, onChange func()) *Informer {
	store := &notifyingStore{objects: cache.NewStore(cache.MetaNamespaceKeyFunc), onChange: onChange}
	// NewLRU fails only for a size below one.
	store.deleted, _ = simplelru.NewLRU[string, *Object](maxDeleted, nil)
	// The reflector retries for ever, and an operation's retry policy would keep errors out of the snapshot.
	return &Informer{client: c.WithRetry(nil), query: q, store: store}
}

// Run lists and watches until ctx ends. When it returns, none of its requests is still open.
func (i *Informer) Run(ctx context.Context) {
	// A cancelled reflector does not wait for the goroutine in which it lists.
	var listing sync.Mutex
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			listing.Lock()
			defer listing.Unlock()
			return i.list(ctx)
		},
		WatchFuncWithContext: i.watch,
	}
	options := cache.ReflectorOptions{Name: i.query.Resource.Plural, Backoff: new(relistBackoff)}
	cache.NewReflectorWithOptions(withoutWatchList{source}, &Object{}, i.store, options).RunWithContext(ctx)
	listing.Lock()
	defer listing.Unlock()
}

// Snapshot returns the informer's current content.
func (i *Informer) Snapshot() Snapshot { return i.SnapshotOf(i.query) }

// SnapshotOf returns the part of the content that a query selects. The informer's query must be one of that query's sources.
func (i *Informer) SnapshotOf(q Query) Snapshot {
	s := i.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.index == nil {
		var objects []*Object
		for _, object := range s.objects.List() {
			objects = append(objects, object.(*Object))
		}
		slices.SortFunc(objects, func(a, b *Object) int { return strings.Compare(a.GetName(), b.GetName()) })
		s.index = newIndex(objects)
	}
	snapshot := Snapshot{Synced: s.synced, Objects: s.index.objects, Err: s.err}
	if q != i.query {
		snapshot.Objects = s.index.find(q)
	}
	snapshot.LastDeleted, _ = s.deleted.Get(q.Fields)
	return snapshot
}

// list ignores the reflector's options. They ask for resourceVersion=0, which the API server may answer from
// an outdated cache. A wait could then take an object's state from before an upgrade for ready.
func (i *Informer) list(ctx context.Context) (runtime.Object, error) {
	list, err := i.client.listWhole(ctx, i.query)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		i.store.setError(err)
		return nil, err
	}
	// No page was asked for. If a faulty server offered a next one, the reflector would repeat this list without end.
	list.Raw.SetContinue("")
	return list.Raw, nil
}

// errWatchFailed makes the reflector list again, and the list then reports any lasting error. Given the real
// cause, such as a refused connection, the reflector would only retry the watch, and the snapshot would show no error.
var errWatchFailed = errors.New("the watch could not be started")

func (i *Informer) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	var stream watch.Interface
	_, err := i.client.sendOnce(ctx, func(ctx context.Context, s *session) (err error) {
		options.Watch = true
		q := i.query
		q.maxItems = 0
		stream, err = s.listRequest(q).SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Watch(ctx)
		return err
	})
	if err != nil {
		return nil, errWatchFailed
	}
	// If the connection breaks before the response, client-go returns an empty watch and no error.
	if _, started := stream.(*watch.StreamWatcher); !started {
		return nil, errWatchFailed
	}
	return stream, nil
}

// withoutWatchList makes the reflector use plain lists. Streamed lists hang on clusters with an old etcd.
type withoutWatchList struct{ *cache.ListWatch }

// IsWatchListSemanticsUnSupported is the method that the reflector looks for.
func (withoutWatchList) IsWatchListSemanticsUnSupported() bool { return true }

// notifyingStore is the cache.ReflectorStore of an Informer.
type notifyingStore struct {
	onChange func()

	mu      sync.Mutex
	objects cache.Store
	synced  bool
	// index is nil after a change.
	index *index
	// deleted has the final states of deleted objects, by the field selector for their name.
	deleted *simplelru.LRU[string, *Object]
	err     error
}

func (s *notifyingStore) Add(object any) error { return s.Update(object) }

func (s *notifyingStore) Update(object any) error {
	defer s.onChange()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.index = nil
	return s.objects.Update(object)
}

func (s *notifyingStore) Delete(object any) error {
	defer s.onChange()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.index = nil
	s.deleted.Add(Ref{Name: object.(*Object).GetName()}.Query().Fields, object.(*Object))
	return s.objects.Delete(object)
}

func (s *notifyingStore) Replace(objects []any, resourceVersion string) error {
	defer s.onChange()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.synced, s.err, s.index = true, nil, nil
	return s.objects.Replace(objects, resourceVersion)
}

func (s *notifyingStore) Resync() error { return nil }

func (s *notifyingStore) setError(err error) {
	defer s.onChange()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = err
}
