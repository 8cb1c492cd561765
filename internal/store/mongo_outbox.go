package store

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/kdumgr/kdumgr/internal/retry"
)

// outboxID has a sparse index, which therefore holds only the documents with unpublished events.
const outboxID = "outbox.id"

func (m mongoDB) findOutboxes(ctx context.Context, in collection, limit int) ([]document, error) {
	onlyOutbox := options.Find().SetProjection(bson.M{"outbox": true}).SetLimit(int64(limit))
	return m.findMany(ctx, in, bson.M{outboxID: bson.M{"$gt": ""}}, onlyOutbox)
}

// publish relies on two unique indexes. The one on the key gives each cursor to one event, and the one on the event's id gives
// each event one cursor, even if the event stays in its outbox or is written there again.
func (m mongoDB) publish(ctx context.Context, pending []pendingEvent) error {
	err := retry.While(ctx, mongo.IsDuplicateKeyError, func(ctx context.Context) error { return m.insertEvents(ctx, pending) })
	if err != nil {
		return err
	}
	removals := map[collection][]mongo.WriteModel{}
	for _, event := range pending {
		pull := bson.M{"$pull": bson.M{"outbox": bson.M{"id": event.doc.Request}}}
		removals[event.in] = append(removals[event.in], mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": event.key}).SetUpdate(pull))
	}
	for in, writes := range removals {
		if _, err := m.db.Collection(string(in)).BulkWrite(ctx, writes); err != nil {
			return err
		}
	}
	return nil
}

// insertEvents appends the events that have no cursor yet. An ordered insert stops at its first failure, so a cursor never exists
// without the one before it.
func (m mongoDB) insertEvents(ctx context.Context, pending []pendingEvent) error {
	var ids []string
	for _, event := range pending {
		ids = append(ids, event.doc.Request)
	}
	onlyID := options.Find().SetProjection(bson.M{string(byRequest): true})
	published, err := m.findMany(ctx, events, bson.M{string(byRequest): bson.M{"$in": ids}}, onlyID)
	if err != nil {
		return err
	}
	newest, err := newestEvent(ctx, m)
	if err != nil {
		return err
	}
	cursor := cursorOfKey(newest.Key)
	var inserts []mongoDocument
	for _, event := range pending {
		if slices.ContainsFunc(published, func(doc document) bool { return doc.Request == event.doc.Request }) {
			continue
		}
		cursor++
		event.doc.Key = cursor.String()
		stored, err := toMongo(event.doc)
		if err != nil {
			return err
		}
		inserts = append(inserts, stored)
	}
	if len(inserts) == 0 {
		return nil
	}
	_, err = m.db.Collection(string(events)).InsertMany(ctx, inserts, options.InsertMany().SetOrdered(true))
	return err
}
