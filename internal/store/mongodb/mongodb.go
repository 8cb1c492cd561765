// Package mongodb connects to MongoDB for the record store and the file store.
package mongodb

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"
)

// Connect connects to MongoDB and pings it. It returns the database that the URI's path names, or else defaultName. The
// caller must disconnect the database's client.
//
// Whatever the URI says, reads and writes need a majority and reads go to the primary, because kdumgr's servers
// coordinate through this database and must never see stale data.
func Connect(ctx context.Context, uri, defaultName string) (*mongo.Database, error) {
	parsed, err := connstring.ParseAndValidate(uri)
	if err != nil {
		return nil, fmt.Errorf("invalid MongoDB URI: %w", err)
	}
	client, err := mongo.Connect(options.Client().
		SetAppName("kdumgr").
		// Long enough for a replica set to elect a new primary, which may take 12 s.
		SetServerSelectionTimeout(13 * time.Second).
		SetTimeout(15 * time.Second).
		ApplyURI(uri).
		SetWriteConcern(writeconcern.Majority()).
		SetReadConcern(readconcern.Majority()).
		SetReadPreference(readpref.Primary()))
	if err != nil {
		return nil, fmt.Errorf("connect to MongoDB: %w", err)
	}
	if err := client.Ping(ctx, nil); err != nil {
		_ = client.Disconnect(ctx)
		// The driver has no error type for a server that is too old, and names a version that is too old for kdumgr.
		if strings.Contains(err.Error(), "wire version") {
			err = fmt.Errorf("%w; kdumgr needs MongoDB %d or later", err, oldestSupported)
		}
		return nil, fmt.Errorf("connect to MongoDB at %s: %w", strings.Join(parsed.Hosts, ","), err)
	}
	return client.Database(cmp.Or(parsed.Database, defaultName)), nil
}
