package store

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

func (m mongoDB) operations() *mongo.Collection { return m.db.Collection(string(operations)) }

// lastFor is the stage of an update that makes a lease last for ttl. Replicas' clocks play no part.
func lastFor(ttl time.Duration) bson.M {
	return bson.M{"$set": bson.M{"lease.until": bson.M{"$add": bson.A{"$$NOW", ttl.Milliseconds()}}}}
}

// literal keeps a stage from reading text that starts with '$' as an expression.
func literal[T any](value T) bson.M { return bson.M{"$literal": value} }

func (m mongoDB) lookUp(ctx context.Context, by index, value string) (document, error) {
	return one(m.operations().FindOne(ctx, bson.M{string(by): value}))
}

func (m mongoDB) accept(ctx context.Context, doc document, ttl time.Duration) error {
	stored, err := toMongo(doc)
	if err != nil {
		return err
	}
	// An upsert, because an insert cannot read the clock. The filter matches no stored operation.
	update := bson.A{bson.M{"$replaceWith": literal(stored)}, lastFor(ttl)}
	return matched(m.operations().UpdateOne(ctx, bson.M{"_id": doc.Key, "writer": ""}, update, options.UpdateOne().SetUpsert(true)))
}

func (m mongoDB) save(ctx context.Context, doc document, epoch int64) error {
	stored, err := toMongo(doc)
	if err != nil {
		return err
	}
	fields := bson.M{"format": doc.Format, "tags": doc.Tags, "record": stored.Record, "sealed": doc.Sealed, "sequence": doc.Sequence}
	update := bson.M{"$set": fields}
	if !doc.Expires.IsZero() {
		fields["expires"], update["$unset"] = doc.Expires, bson.M{"lock": true, "lease": true}
	}
	current := bson.M{"_id": doc.Key, "lease.epoch": epoch, "sequence": bson.M{"$not": bson.M{"$gt": doc.Sequence}}}
	return matched(m.operations().UpdateOne(ctx, current, update))
}

func (m mongoDB) renew(ctx context.Context, owner string, keys []string, ttl time.Duration) error {
	_, err := m.operations().UpdateMany(ctx, bson.M{"_id": bson.M{"$in": keys}, "lease.owner": owner}, bson.A{lastFor(ttl)})
	return err
}

func (m mongoDB) held(ctx context.Context, owner string) ([]document, error) {
	return m.findAll(ctx, operations, bson.M{"lease.owner": owner}, options.Find().SetProjection(bson.M{"lease": true, "cancel": true}))
}

func (m mongoDB) claim(ctx context.Context, owner string, except []string, ttl time.Duration) (document, error) {
	lapsed := bson.M{"lock": bson.M{"$exists": true}, "_id": bson.M{"$nin": except}, "$expr": bson.M{"$lt": bson.A{"$lease.until", "$$NOW"}}}
	take := bson.M{"$set": bson.M{"lease.owner": literal(owner), "lease.epoch": bson.M{"$add": bson.A{"$lease.epoch", 1}}}}
	return one(m.operations().FindOneAndUpdate(ctx, lapsed, bson.A{take, lastFor(ttl)}, options.FindOneAndUpdate().SetHint(bson.M{"lock": 1})))
}

func (m mongoDB) release(ctx context.Context, key string, epoch int64) error {
	update := bson.M{"$set": bson.M{
		"released": bson.M{"$setUnion": bson.A{bson.M{"$ifNull": bson.A{"$released", bson.A{}}}, bson.A{epoch}}},
		"lease":    bson.M{"$cond": bson.A{bson.M{"$eq": bson.A{"$lease.epoch", epoch}}, literal(leaseState{Epoch: epoch}), "$lease"}},
	}}
	_, err := m.operations().UpdateOne(ctx, bson.M{"_id": key, "lock": bson.M{"$exists": true}}, bson.A{update})
	return err
}

func (m mongoDB) cancel(ctx context.Context, key string, how Cancel) error {
	unmarked := bson.M{"_id": key, "lock": bson.M{"$exists": true}, "cancel": bson.M{"$exists": false}}
	_, err := m.operations().UpdateOne(ctx, unmarked, bson.M{"$set": bson.M{"cancel": how}})
	return err
}
