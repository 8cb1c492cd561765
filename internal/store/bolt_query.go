package store

import (
	"bytes"
	"context"
	"iter"
	"slices"
	"strings"

	"go.etcd.io/bbolt"
)

// keyCursor moves over the document keys that follow one prefix.
type keyCursor struct {
	cursor     *bbolt.Cursor
	prefix     string
	descending bool
}

// from returns the first key, in the cursor's direction, that is beyond a key or, if inclusive, is that key. An empty key stands
// for the start. from returns "" at the end.
func (c keyCursor) from(key string, inclusive bool) string {
	target := []byte(c.prefix + key)
	if c.descending && key == "" {
		// No key has this byte, because keys are UTF-8.
		target = append(target, 0xff)
	}
	found, _ := c.cursor.Seek(target)
	switch isTarget := bytes.Equal(found, target); {
	case isTarget && inclusive:
	case c.descending && found == nil:
		found, _ = c.cursor.Last()
	case c.descending:
		found, _ = c.cursor.Prev()
	case isTarget:
		found, _ = c.cursor.Next()
	}
	rest, hasPrefix := strings.CutPrefix(string(found), c.prefix)
	if !hasPrefix {
		return ""
	}
	return rest
}

// keyUnion moves over the keys that any of several cursors has. Its calls must not go backwards.
type keyUnion struct {
	cursors []keyCursor
	// found has each cursor's last result, so that a cursor which is still ahead need not seek again. It is nil at first.
	found []string
}

// from is like keyCursor.from.
func (u *keyUnion) from(key string, inclusive bool) (first string) {
	isNew := u.found == nil
	if isNew {
		u.found = make([]string, len(u.cursors))
	}
	for i, c := range u.cursors {
		isBehind := u.found[i] != "" && (c.precedes(u.found[i], key) || u.found[i] == key && !inclusive)
		if isNew || isBehind {
			u.found[i] = c.from(key, inclusive)
		}
		if u.found[i] != "" && (first == "" || c.precedes(u.found[i], first)) {
			first = u.found[i]
		}
	}
	return first
}

func (c keyCursor) precedes(a, b string) bool {
	if c.descending {
		return a > b
	}
	return a < b
}

// cursorsFor returns a cursor for each of a query's tags and groups of tags, or else one for all documents.
func cursorsFor(tx *bbolt.Tx, in collection, q query) (cursors []*keyUnion) {
	groups := slices.Clone(q.AnyOf)
	for _, t := range q.Tags {
		groups = append(groups, tags{t})
	}
	if q.Caller != "" {
		groups = append(groups, tags{callerTag(q.Caller)})
	}
	if len(groups) == 0 && in == operations {
		return []*keyUnion{{cursors: []keyCursor{{tx.Bucket([]byte(in)).Cursor(), "", q.Descending}}}}
	}
	if len(groups) == 0 {
		groups = []tags{{anyTag}}
	}
	for _, group := range groups {
		union := &keyUnion{}
		for _, t := range group {
			union.cursors = append(union.cursors, keyCursor{tx.Bucket(indexBucket(in)).Cursor(), tagPrefix(t), q.Descending})
		}
		cursors = append(cursors, union)
	}
	return cursors
}

// matchingKeys yields the keys that a query selects, in its order. Each tag's cursor skips ahead to where the others are, so the
// rarest tag decides the cost.
func matchingKeys(ctx context.Context, tx *bbolt.Tx, in collection, q query) iter.Seq[string] {
	if len(q.Keys) > 0 {
		isLeftOut := func(key string) bool { return key <= q.After || tx.Bucket([]byte(in)).Get([]byte(key)) == nil }
		return slices.Values(slices.DeleteFunc(slices.Clone(q.Keys), isLeftOut))
	}
	cursors, direction := cursorsFor(tx, in, q), keyCursor{descending: q.Descending}
	return func(yield func(string) bool) {
		// agreed counts the cursors in a row that have the candidate. With none, the candidate is the last key yielded.
		candidate, agreed := q.After, 0
		for i := 0; ctx.Err() == nil; i = (i + 1) % len(cursors) {
			next := cursors[i].from(candidate, agreed > 0)
			if next == "" || q.Until != "" && !direction.precedes(next, q.Until) {
				return
			}
			if next != candidate {
				candidate, agreed = next, 0
			}
			if agreed++; agreed == len(cursors) {
				if !yield(candidate) {
					return
				}
				agreed = 0
			}
		}
	}
}
