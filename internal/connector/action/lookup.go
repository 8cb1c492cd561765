package action

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kdumgr/kdumgr/internal/connector/chart/render"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/memory"
)

// lookupCopies is about how many copies of a lookup's result the server has while it answers.
const lookupCopies = 4

// lookups answers the lookup calls of one render, within the limit on their size.
type lookups struct {
	state  *release.State
	limit  kdu.Limit[kdu.Bytes]
	memory *memory.Reservation
	// used is the size of the results so far.
	used kdu.Bytes
	// namedSecrets are the Secrets that were read by name, and listedSecrets those that were in lists.
	namedSecrets  []kube.Ref
	listedSecrets []*kube.Object
}

func newLookups(s *release.State) *lookups {
	limit, pool := s.Renderer.LookupLimit()
	return &lookups{state: s, limit: limit, memory: pool.NewReservation()}
}

// answer returns an object, or a list if the ref has no name, or nil if nothing is found.
func (l *lookups) answer(ctx context.Context, ref kube.Ref) (*kube.Object, error) {
	read := l.get
	if ref.Name == "" {
		read = l.list
	}
	found, err := read(ctx, ref)
	if errors.Is(err, kube.ErrTooLarge) {
		return nil, l.limit.Exceeded(fmt.Sprintf("with the %s that it asks for, the chart's lookups read more than", ref.Resource.Plural))
	}
	return found, err
}

// reserve takes memory only for what has arrived, so a cluster that stalls keeps none that it does not use.
func (l *lookups) reserve(ctx context.Context, size kdu.Bytes) error {
	return l.memory.AddWhenFree(ctx, lookupCopies*size)
}

func (l *lookups) get(ctx context.Context, ref kube.Ref) (*kube.Object, error) {
	found, err := l.state.Client.Get(ctx, ref)
	if found == nil {
		return nil, err
	}
	text, err := found.MarshalJSON()
	if err != nil {
		return nil, err
	}
	if l.used+kdu.Bytes(len(text)) > l.limit.Max {
		return nil, kube.ErrTooLarge
	}
	if err := l.reserve(ctx, kdu.Bytes(len(text))); err != nil {
		return nil, err
	}
	l.used += kdu.Bytes(len(text))
	l.state.Masker.AddSecrets([]manifest.Document{{Body: found}})
	if ref.Is(kube.Secrets) {
		l.namedSecrets = append(l.namedSecrets, ref)
	}
	return found, nil
}

func (l *lookups) list(ctx context.Context, ref kube.Ref) (*kube.Object, error) {
	all := kube.Query{Resource: ref.Resource, Namespace: ref.Namespace}
	list, err := l.state.Client.ListInPages(ctx, all, l.limit.Max-l.used, func(size kdu.Bytes) error { return l.reserve(ctx, size) })
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	l.used += list.Size
	if ref.Is(kube.Secrets) {
		l.listedSecrets = append(l.listedSecrets, list.Objects...)
	}
	return &kube.Object{Object: list.Raw.UnstructuredContent()}, nil
}

// maskListedSecrets tells the masker of the Secrets that were listed. The masker stays in memory until the operation ends, so of
// large lists it gets only the Secrets that may be in the render's output or its error.
func (l *lookups) maskListedSecrets(out render.Output, renderErr error) {
	var output string
	if l.used > memory.Small {
		encoded, _ := json.Marshal(out) // The output has no type that JSON lacks.
		output = fmt.Sprint(string(encoded), renderErr)
	}
	var documents []manifest.Document
	for _, secret := range l.listedSecrets {
		if output == "" || mayAppearIn(secret, output) {
			documents = append(documents, manifest.Document{Body: secret})
		}
	}
	l.state.Masker.AddSecrets(documents)
}

// plainRun matches a piece of a value that stays the same when the value is quoted, escaped or indented.
var plainRun = regexp.MustCompile(`[A-Za-z0-9]{4,40}`)

// mayAppearIn reports whether a text has a piece of one of a Secret's values, plain or in base64.
func mayAppearIn(secret *kube.Object, text string) bool {
	data, _, _ := unstructured.NestedStringMap(secret.Object, "data")
	for _, encoded := range data {
		// The start of a long value is enough.
		encoded = encoded[:min(len(encoded), 4096)]
		decoded, _ := base64.StdEncoding.DecodeString(encoded)
		for _, form := range []string{encoded, string(decoded)} {
			// A short value without such a piece costs the masker little.
			if piece := plainRun.FindString(form); piece == "" && len(form) < 100 || piece != "" && strings.Contains(text, piece) {
				return true
			}
		}
	}
	return false
}
