package store

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"go.etcd.io/bbolt"
)

// outboxPrefix begins the index entry of a document that has unpublished events.
const outboxPrefix = "o"

func (b *boltDB) findOutboxes(_ context.Context, in collection, limit int) (docs []document, err error) {
	err = b.db.View(func(tx *bbolt.Tx) error {
		keys := keyCursor{cursor: tx.Bucket(indexBucket(in)).Cursor(), prefix: outboxPrefix}
		for key := keys.from("", false); key != "" && len(docs) < limit; key = keys.from(key, false) {
			doc, err := boltGet(tx, in, []byte(key))
			if err != nil {
				return err
			}
			docs = append(docs, doc)
		}
		return nil
	})
	return docs, err
}

// publish needs only one transaction.
func (b *boltDB) publish(_ context.Context, pending []pendingEvent) error {
	return b.update(func(tx *bbolt.Tx) error {
		lastKey, _ := tx.Bucket([]byte(events)).Cursor().Last()
		cursor := cursorOfKey(string(lastKey))
		for _, event := range pending {
			taken, err := takeFromOutbox(tx, event)
			if err != nil {
				return err
			}
			if !taken {
				continue
			}
			cursor++
			event.doc.Key = cursor.String()
			if err := boltPut(tx, events, document{}, event.doc); err != nil {
				return err
			}
		}
		return nil
	})
}

// takeFromOutbox reports false if the event has been published already.
func takeFromOutbox(tx *bbolt.Tx, event pendingEvent) (bool, error) {
	old, err := boltGet(tx, event.in, []byte(event.key))
	if errors.Is(err, errNotFound) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	doc := old
	doc.Outbox = slices.DeleteFunc(slices.Clone(old.Outbox), func(entry outboxEntry) bool { return entry.ID == event.doc.Request })
	// A write that is based on an earlier read would put the event back, and so must fail.
	doc.Writer = rand.Text()
	return len(doc.Outbox) < len(old.Outbox), boltPut(tx, event.in, old, doc)
}
