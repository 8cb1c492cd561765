package store

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

func (m mongoDB) operations() *mongo.Collection { return m.db.Collection(string(operations)) }

// leaseFromNow is a pipeline stage that makes a lease expire after ttl. It uses MongoDB's clock, so the clocks of kdumgr's
// servers need not agree.
func leaseFromNow(ttl time.Duration) bson.M {
	return bson.M{"$set": bson.M{"lease.until": bson.M{"$add": bson.A{"$$NOW", ttl.Milliseconds()}}}}
}

// literal keeps a pipeline stage from reading text that starts with '$' as an expression.
func literal[T any](value T) bson.M { return bson.M{"$literal": value} }

func (m mongoDB) lookUp(ctx context.Context, by index, value string) (document, error) {
	return decodeOne(m.operations().FindOne(ctx, bson.M{string(by): value}))
}

func (m mongoDB) accept(ctx context.Context, doc document, ttl time.Duration) error {
	stored, err := toMongo(doc)
	if err != nil {
		return err
	}
	// An insert cannot read MongoDB's clock, so this is an upsert whose filter never matches a stored operation.
	update := bson.A{bson.M{"$replaceWith": literal(stored)}, leaseFromNow(ttl)}
	filter := bson.M{"_id": doc.Key, "writer": ""}
	return requireMatch(m.operations().UpdateOne(ctx, filter, update, options.UpdateOne().SetUpsert(true)))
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
	return requireMatch(m.operations().UpdateOne(ctx, current, update))
}

func (m mongoDB) renew(ctx context.Context, owner string, keys []string, ttl time.Duration) error {
	_, err := m.operations().UpdateMany(ctx, bson.M{"_id": bson.M{"$in": keys}, "lease.owner": owner}, bson.A{leaseFromNow(ttl)})
	return err
}

func (m mongoDB) held(ctx context.Context, owner string) ([]document, error) {
	projection := options.Find().SetProjection(bson.M{"lease": true, "cancel": true})
	return m.findMany(ctx, operations, bson.M{"lease.owner": owner}, projection)
}

func (m mongoDB) claim(ctx context.Context, owner string, except []string, ttl time.Duration) (document, error) {
	claimable := bson.M{
		"lock":  bson.M{"$exists": true},
		"_id":   bson.M{"$nin": except},
		"$expr": bson.M{"$lt": bson.A{"$lease.until", "$$NOW"}},
	}
	take := bson.M{"$set": bson.M{"lease.owner": literal(owner), "lease.epoch": bson.M{"$add": bson.A{"$lease.epoch", 1}}}}
	// The index on lock is sparse, so it has only the active operations.
	useLockIndex := options.FindOneAndUpdate().SetHint(bson.M{"lock": 1})
	return decodeOne(m.operations().FindOneAndUpdate(ctx, claimable, bson.A{take, leaseFromNow(ttl)}, useLockIndex))
}

func (m mongoDB) release(ctx context.Context, key string, epoch int64) error {
	isCurrent := bson.M{"$eq": bson.A{"$lease.epoch", epoch}}
	update := bson.M{"$set": bson.M{
		"released": bson.M{"$setUnion": bson.A{bson.M{"$ifNull": bson.A{"$released", bson.A{}}}, bson.A{epoch}}},
		"lease":    bson.M{"$cond": bson.A{isCurrent, literal(leaseState{Epoch: epoch}), "$lease"}},
	}}
	_, err := m.operations().UpdateOne(ctx, bson.M{"_id": key, "lock": bson.M{"$exists": true}}, bson.A{update})
	return err
}

func (m mongoDB) cancel(ctx context.Context, key string, how Cancel) error {
	notYetCancelled := bson.M{"_id": key, "lock": bson.M{"$exists": true}, "cancel": bson.M{"$exists": false}}
	_, err := m.operations().UpdateOne(ctx, notYetCancelled, bson.M{"$set": bson.M{"cancel": how}})
	return err
}
