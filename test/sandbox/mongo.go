package sandbox

import (
	"context"
	"errors"
	"os"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// IndexesOnly is the mongod flag that refuses each query that cannot use an index.
const IndexesOnly = "--notablescan"

// StartMongo runs a standalone MongoDB, and returns its URI, which ends before the database's name.
func (s *Sandbox) StartMongo(ctx context.Context, args ...string) (string, error) {
	if _, err := s.mongod().Path(ctx); errors.Is(err, ErrNoInstaller) && hasDocker(ctx) {
		return s.startMongoInDocker(ctx, args)
	}
	_, address, err := s.StartMongod(ctx, args...)
	return "mongodb://" + address + "/", err
}

// StartMongod runs one mongod, and returns it with its address.
func (s *Sandbox) StartMongod(ctx context.Context, args ...string) (*Process, string, error) {
	data, err := os.MkdirTemp(s.Dir, "mongod-")
	if err != nil {
		return nil, "", err
	}
	ports, err := freePorts(1)
	if err != nil {
		return nil, "", err
	}
	process, err := s.startTool(ctx, s.mongod(), append(args, "--dbpath", data, "--bind_ip", "127.0.0.1", "--port", ports[0],
		"--nounixsocket", "--wiredTigerCacheSizeGB", "0.25", "--setParameter", "diagnosticDataCollectionEnabled=false")...)
	if err != nil {
		return nil, "", err
	}
	address := "127.0.0.1:" + ports[0]
	return process, address, process.awaitListening(ctx, address)
}

// ReplicaSet is a MongoDB of three members.
type ReplicaSet struct {
	// URI ends before the database's name.
	URI string
}

// StartReplicaSet runs three mongod processes, and returns once they have elected a primary.
func (s *Sandbox) StartReplicaSet(ctx context.Context) (ReplicaSet, error) {
	var process *Process
	var addresses []string
	var members []bson.M
	for id := range 3 {
		member, address, err := s.StartMongod(ctx, "--replSet", "sandbox", "--oplogSize", "200")
		if err != nil {
			return ReplicaSet{}, err
		}
		process = member
		addresses, members = append(addresses, address), append(members, bson.M{"_id": id, "host": address})
	}
	config := bson.M{"_id": "sandbox", "members": members,
		"settings": bson.M{"electionTimeoutMillis": 4000, "heartbeatIntervalMillis": 500}}
	if err := runCommand(ctx, "mongodb://"+addresses[0]+"/?directConnection=true",
		bson.D{{Key: "replSetInitiate", Value: config}}); err != nil {
		return ReplicaSet{}, err
	}
	set := ReplicaSet{URI: "mongodb://" + strings.Join(addresses, ",") + "/"}
	return set, process.Await(ctx, func(ctx context.Context) error { return runCommand(ctx, set.URI, bson.D{{Key: "ping", Value: 1}}) })
}

// StepDown makes the primary step down, so that another member is elected.
func (r ReplicaSet) StepDown(ctx context.Context) error {
	return runCommand(ctx, r.URI,
		bson.D{{Key: "replSetStepDown", Value: 3}, {Key: "secondaryCatchUpPeriodSecs", Value: 2}, {Key: "force", Value: true}})
}

func runCommand(ctx context.Context, uri string, command bson.D) error {
	client, err := mongo.Connect(options.Client().ApplyURI(uri))
	if err != nil {
		return err
	}
	return errors.Join(client.Database("admin").RunCommand(ctx, command).Err(), client.Disconnect(ctx))
}
