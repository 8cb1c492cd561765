package mongodb

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/drivertest"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/xoptions"
)

func TestOnlyAnOldMongoDBGetsAWarning(t *testing.T) {
	logFor := func(version string) string {
		server := drivertest.NewMockDeployment(bson.D{{Key: "ok", Value: 1}, {Key: "version", Value: version}})
		opts := options.Client()
		require.NoError(t, xoptions.SetInternalClientOptions(opts, "deployment", server))
		client, err := mongo.Connect(opts)
		require.NoError(t, err)
		var log strings.Builder
		WarnIfUnsupported(t.Context(), client.Database("kdumgr"), slog.New(slog.NewTextHandler(&log, nil)))
		return log.String()
	}
	require.Regexp(t, `WARN.*MongoDB is older.*version=4\.4\.29 oldest_supported=5`, logFor("4.4.29"))
	require.Empty(t, logFor("5.0.0"))
	require.Empty(t, logFor("10.1.0"))
}
