package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

type mongoDB struct{ db *mongo.Database }

// mongoDocument holds the record as a BSON document, so that people can read and query it.
type mongoDocument struct {
	Key    string `bson:"_id"`
	Format int    `bson:"format"`
	Tags   []tag  `bson:"tags"`
	Lock   string `bson:"lock,omitempty"`
	Record bson.M `bson:"record"`
}

// OpenMongo keeps records in db, whose client stays the caller's to disconnect.
func OpenMongo(ctx context.Context, db *mongo.Database) (*Store, error) {
	byTag := mongo.IndexModel{Keys: bson.D{{Key: "tags", Value: 1}, {Key: "_id", Value: 1}}}
	byLock := mongo.IndexModel{Keys: bson.M{"lock": 1}, Options: options.Index().SetUnique(true).SetSparse(true)}
	for in, indexes := range map[collection][]mongo.IndexModel{
		clusters:   {byTag},
		instances:  {byTag},
		operations: {byTag, byLock},
	} {
		if _, err := db.Collection(string(in)).Indexes().CreateMany(ctx, indexes); err != nil {
			return nil, fmt.Errorf("index MongoDB collection %s.%s: %w", db.Name(), in, err)
		}
	}
	return &Store{db: mongoDB{db}}, nil
}

// toMongo reads the record as plain JSON: as extended JSON, a key such as "$date" would be code.
func toMongo(doc document) (mongoDocument, error) {
	out := mongoDocument{Key: doc.Key, Format: doc.Format, Tags: doc.Tags, Lock: doc.Lock}
	decoder := json.NewDecoder(bytes.NewReader(doc.Record))
	decoder.UseNumber()
	err := decoder.Decode(&out.Record)
	return out, err
}

func fromMongo(doc mongoDocument) (document, error) {
	text, err := json.Marshal(doc.Record)
	return document{Key: doc.Key, Format: doc.Format, Tags: doc.Tags, Lock: doc.Lock, Record: text}, err
}

func (m mongoDB) put(ctx context.Context, in collection, doc document) error {
	stored, err := toMongo(doc)
	if err != nil {
		return err
	}
	_, err = m.db.Collection(string(in)).ReplaceOne(ctx, bson.M{"_id": doc.Key}, stored, options.Replace().SetUpsert(true))
	return err
}

func (m mongoDB) lock(ctx context.Context, in collection, doc document) error {
	stored, err := toMongo(doc)
	if err != nil {
		return err
	}
	_, err = m.db.Collection(string(in)).InsertOne(ctx, stored)
	if mongo.IsDuplicateKeyError(err) {
		return errLocked
	}
	return err
}

func (m mongoDB) replaceLocked(ctx context.Context, in collection, doc document) error {
	stored, err := toMongo(doc)
	if err != nil {
		return err
	}
	result, err := m.db.Collection(string(in)).ReplaceOne(ctx, bson.M{"_id": doc.Key, "lock": bson.M{"$exists": true}}, stored)
	if err == nil && result.MatchedCount == 0 {
		return errAbsent
	}
	return err
}

func (m mongoDB) get(ctx context.Context, in collection, key string) (document, error) {
	return m.findOne(ctx, in, bson.M{"_id": key})
}

func (m mongoDB) holder(ctx context.Context, in collection, lock string) (document, error) {
	return m.findOne(ctx, in, bson.M{"lock": lock})
}

func (m mongoDB) findOne(ctx context.Context, in collection, filter bson.M) (document, error) {
	var stored mongoDocument
	err := m.db.Collection(string(in)).FindOne(ctx, filter).Decode(&stored)
	if errors.Is(err, mongo.ErrNoDocuments) {
		return document{}, errAbsent
	}
	if err != nil {
		return document{}, err
	}
	return fromMongo(stored)
}

func (m mongoDB) find(ctx context.Context, in collection, q query) ([]document, error) {
	filter, past, order := bson.M{}, "$gt", 1
	if q.Descending {
		past, order = "$lt", -1
	}
	if q.After != "" {
		filter["_id"] = bson.M{past: q.After}
	}
	if len(q.Tags) > 0 {
		filter["tags"] = bson.M{"$all": q.Tags}
	}
	cursor, err := m.db.Collection(string(in)).Find(ctx, filter, options.Find().SetSort(bson.M{"_id": order}).SetLimit(int64(q.Limit)))
	if err != nil {
		return nil, err
	}
	var stored []mongoDocument
	if err := cursor.All(ctx, &stored); err != nil {
		return nil, err
	}
	docs := make([]document, len(stored))
	for i := range stored {
		if docs[i], err = fromMongo(stored[i]); err != nil {
			return nil, err
		}
	}
	return docs, nil
}

func (m mongoDB) delete(ctx context.Context, in collection, key string) error {
	_, err := m.db.Collection(string(in)).DeleteOne(ctx, bson.M{"_id": key})
	return err
}

func (mongoDB) close() error { return nil }
