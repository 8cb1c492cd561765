package mongodb

import (
	"context"
	"log/slog"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

// oldestSupported is the first major version that allows "." and "$" in field names, which records have in their labels. The driver
// also accepts 4.4, and Connect fails for anything older.
const oldestSupported = 5

// WarnIfUnsupported logs a warning if the database's server is older than kdumgr supports, or does not tell its version.
func WarnIfUnsupported(ctx context.Context, db *mongo.Database, log *slog.Logger) {
	var build struct{ Version string }
	err := db.RunCommand(ctx, bson.D{{Key: "buildInfo", Value: 1}}).Decode(&build)
	if err != nil {
		log.WarnContext(ctx, "cannot read MongoDB's version", "database", db.Name(), "oldest_supported", oldestSupported, "error", err)
		return
	}
	majorText, _, _ := strings.Cut(build.Version, ".")
	if major, err := strconv.Atoi(majorText); err == nil && major < oldestSupported {
		log.WarnContext(ctx, "MongoDB is older than kdumgr supports, and may refuse some records: upgrade MongoDB",
			"database", db.Name(), "version", build.Version, "oldest_supported", oldestSupported)
	}
}
