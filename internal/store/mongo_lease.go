package store

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

func (m mongoDB) operations() *mongo.Collection { return m.db.Collection(string(operations)) }

// never is the lease.until of an operation that is Newer.
var never = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// leaseFromNow is a pipeline stage that makes a lease expire after ttl. It uses MongoDB's clock, so the clocks of kdumgr's
// servers need not agree.
func leaseFromNow(ttl time.Duration) bson.M {
	end := bson.M{"$add": bson.A{"$$NOW", ttl.Milliseconds()}}
	return bson.M{"$set": bson.M{"lease.ends": end, "lease.until": bson.M{"$cond": bson.A{"$newer", never, end}}}}
}

// leaseHasExpired is the $expr of an operation that may be claimed. The first release does not update lease.ends. After an
// operation has ceased to be Newer, its lease.until is never until the next renewal.
var leaseHasExpired = bson.M{"$lt": bson.A{
	bson.M{"$cond": bson.A{bson.M{"$eq": bson.A{"$lease.until", never}}, "$lease.ends", "$lease.until"}}, "$$NOW",
}}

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
	update := bson.M{"$set": fields, "$unset": bson.M{"newer": true}}
	switch {
	case !doc.Expires.IsZero():
		fields["expires"], update["$unset"] = doc.Expires, bson.M{"lock": true, "lease": true, "newer": true}
		if len(doc.Outbox) > 0 {
			fields["outbox"] = doc.Outbox
		}
	case doc.Newer:
		fields["newer"], fields["lease.until"] = true, never
		delete(update, "$unset")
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

func (m mongoDB) findExpired(ctx context.Context, except []string) (document, error) {
	expired := bson.M{"lock": bson.M{"$exists": true}, "_id": bson.M{"$nin": except}, "$expr": leaseHasExpired}
	// The index on lock is sparse, so it has only the active operations.
	return decodeOne(m.operations().FindOne(ctx, expired, options.FindOne().SetHint(bson.M{"lock": 1})))
}

func (m mongoDB) claim(ctx context.Context, key string, sequence int64, owner string, ttl time.Duration) (document, error) {
	claimable := bson.M{
		"_id": key, "lock": bson.M{"$exists": true}, "sequence": bson.M{"$not": bson.M{"$gt": sequence}}, "$expr": leaseHasExpired,
	}
	take := bson.M{"$set": bson.M{"lease.owner": literal(owner), "lease.epoch": bson.M{"$add": bson.A{"$lease.epoch", 1}}}}
	return decodeOne(m.operations().FindOneAndUpdate(ctx, claimable, bson.A{take, leaseFromNow(ttl)}))
}

func (m mongoDB) release(ctx context.Context, key string, epoch int64) error {
	isCurrent := bson.M{"$eq": bson.A{"$lease.epoch", epoch}}
	released := bson.M{"$cond": bson.A{"$newer", literal(leaseState{Epoch: epoch, Until: never}), literal(leaseState{Epoch: epoch})}}
	update := bson.M{"$set": bson.M{
		"released": bson.M{"$setUnion": bson.A{bson.M{"$ifNull": bson.A{"$released", bson.A{}}}, bson.A{epoch}}},
		"lease":    bson.M{"$cond": bson.A{isCurrent, released, "$lease"}},
	}}
	_, err := m.operations().UpdateOne(ctx, bson.M{"_id": key, "lock": bson.M{"$exists": true}}, bson.A{update})
	return err
}

func (m mongoDB) cancel(ctx context.Context, key string, how Cancel) error {
	notYetCancelled := bson.M{"_id": key, "lock": bson.M{"$exists": true}, "cancel": bson.M{"$exists": false}}
	_, err := m.operations().UpdateOne(ctx, notYetCancelled, bson.M{"$set": bson.M{"cancel": how}})
	return err
}
