package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

type mongoDB struct{ db *mongo.Database }

// mongoDocument holds the record as BSON and not as JSON text, so that an administrator can read and query it.
type mongoDocument struct {
	Fields  document `bson:",inline"`
	Record  bson.M   `bson:"record"`
	Unknown bson.M   `bson:",inline"`
}

const callerPath = "record.operation.caller"

// indexTimeout replaces the client's timeout for one request, because a new index on a large collection takes longer to build.
// It is less than the five minutes that the Helm chart's startup probe allows.
const indexTimeout = 4 * time.Minute

// OpenMongo returns a store in db, and creates its indexes. The caller must disconnect db's client.
func OpenMongo(ctx context.Context, db *mongo.Database) (*Store, error) {
	ctx, cancel := context.WithTimeout(ctx, indexTimeout)
	defer cancel()
	byTag := mongo.IndexModel{Keys: bson.D{{Key: "tags", Value: 1}, {Key: "_id", Value: 1}}}
	byCaller := mongo.IndexModel{Keys: bson.D{{Key: callerPath, Value: 1}, {Key: "_id", Value: 1}}}
	sparse := func(field index, unique bool) mongo.IndexModel {
		return mongo.IndexModel{Keys: bson.M{string(field): 1}, Options: options.Index().SetUnique(unique).SetSparse(true)}
	}
	for in, indexes := range map[collection][]mongo.IndexModel{
		clusters:      {byTag, sparse("expires", false)},
		credentials:   {byTag, sparse("expires", false)},
		stacks:        {byTag, sparse("expires", false)},
		charts:        {byTag, sparse("expires", false)},
		chartHolds:    {byTag, sparse("expires", false)},
		sealingKeys:   {sparse("expires", false)},
		instances:     {byTag, sparse("expires", false), sparse(outboxID, false)},
		checks:        {sparse("expires", false), sparse(outboxID, false)},
		events:        {byTag, sparse("expires", false), sparse(byRequest, true)},
		replicas:      {sparse("expires", false)},
		repositories:  {byTag, sparse("expires", false)},
		subscriptions: {byTag, sparse("expires", false)},
		fleets:        {byTag, sparse("expires", false), sparse(outboxID, false)},
		fleetSpecs:    {byTag, sparse("expires", false)},
		sites:         {byTag, sparse("expires", false)},
		operations: {
			byTag, byCaller, sparse("expires", false), sparse(outboxID, false),
			sparse("lease.owner", false), sparse(byLock, true), sparse(byRequest, true),
		},
	} {
		if _, err := db.Collection(string(in)).Indexes().CreateMany(ctx, indexes); err != nil {
			return nil, fmt.Errorf("create the indexes of MongoDB collection %s.%s: %w", db.Name(), in, err)
		}
	}
	return newStore(mongoDB{db}), nil
}

// toMongo parses the record as plain JSON. MongoDB's extended JSON would give a special meaning to a key such as "$date".
func toMongo(doc document) (mongoDocument, error) {
	record, err := parseObject(doc.Record)
	return mongoDocument{Fields: doc, Record: record, Unknown: doc.unknown}, err
}

func fromMongo(doc mongoDocument) (document, error) {
	var err error
	doc.Fields.unknown = doc.Unknown
	doc.Fields.Record, err = json.Marshal(doc.Record)
	return doc.Fields, err
}

func (m mongoDB) compareAndSwap(ctx context.Context, in collection, doc document, oldWriter string) error {
	stored, err := toMongo(doc)
	if err != nil {
		return err
	}
	unchanged := bson.M{"_id": doc.Key, "writer": oldWriter}
	return requireMatch(m.db.Collection(string(in)).ReplaceOne(ctx, unchanged, stored, options.Replace().SetUpsert(oldWriter == "")))
}

// requireMatch returns errConflict for a write that matched no document or violated a unique index.
func requireMatch(result *mongo.UpdateResult, err error) error {
	if mongo.IsDuplicateKeyError(err) {
		return errConflict
	}
	if err != nil {
		return err
	}
	if result.MatchedCount+result.UpsertedCount == 0 {
		return errConflict
	}
	return nil
}

func (m mongoDB) get(ctx context.Context, in collection, key string) (document, error) {
	return decodeOne(m.db.Collection(string(in)).FindOne(ctx, bson.M{"_id": key}))
}

func decodeOne(result *mongo.SingleResult) (document, error) {
	var stored mongoDocument
	err := result.Decode(&stored)
	if errors.Is(err, mongo.ErrNoDocuments) {
		return document{}, errNotFound
	}
	if err != nil {
		return document{}, err
	}
	return fromMongo(stored)
}

func (m mongoDB) find(ctx context.Context, in collection, q query) ([]document, error) {
	order := 1
	if q.Descending {
		order = -1
	}
	opts := options.Find().SetSort(bson.M{"_id": order}).SetLimit(int64(q.Limit))
	if q.TagsOnly {
		projection := bson.M{"tags": true}
		if q.ExtraPath != "" {
			projection[q.ExtraPath] = true
		}
		opts.SetProjection(projection)
	}
	return m.findMany(ctx, in, mongoFilter(q), opts)
}

func mongoFilter(q query) bson.M {
	conditions := []bson.M{{"deleted": bson.M{"$ne": true}}}
	addIf := func(isSet bool, field, operator string, value any) {
		if isSet {
			conditions = append(conditions, bson.M{field: bson.M{operator: value}})
		}
	}
	after, until := "$gt", "$lt"
	if q.Descending {
		after, until = until, after
	}
	addIf(q.After != "", "_id", after, q.After)
	addIf(q.Until != "", "_id", until, q.Until)
	addIf(len(q.Keys) > 0, "_id", "$in", q.Keys)
	addIf(len(q.Tags) > 0, "tags", "$all", q.Tags)
	for _, group := range q.AnyOf {
		addIf(true, "tags", "$in", append(tags{}, group...))
	}
	addIf(q.Caller != "", callerPath, "$eq", q.Caller)
	addIf(q.Unexpired, "expires", "$gte", time.Now())
	return bson.M{"$and": conditions}
}

func (m mongoDB) findMany(ctx context.Context, in collection, filter bson.M, opts *options.FindOptionsBuilder) ([]document, error) {
	cursor, err := m.db.Collection(string(in)).Find(ctx, filter, opts)
	if err != nil {
		return nil, err
	}
	var stored []mongoDocument
	if err := cursor.All(ctx, &stored); err != nil {
		return nil, err
	}
	docs := make([]document, len(stored))
	for i := range stored {
		docs[i], err = fromMongo(stored[i])
		if err != nil {
			return nil, err
		}
	}
	return docs, nil
}

func (m mongoDB) expire(ctx context.Context, in collection, before time.Time) error {
	_, err := m.db.Collection(string(in)).DeleteMany(ctx, bson.M{"expires": bson.M{"$lt": before}})
	return err
}

func (m mongoDB) ping(ctx context.Context) error { return m.db.Client().Ping(ctx, nil) }

// checkRoom leaves the disk to MongoDB.
func (mongoDB) checkRoom() error { return nil }

func (mongoDB) close() error { return nil }
