package sandbox

import (
	"context"
	"encoding/json"
	"fmt"
	"os"

	"k8s.io/client-go/tools/clientcmd"
)

// sharedVariable is the environment variable through which one process offers its Shared to the processes that it starts.
const sharedVariable = "KDUMGR_TEST_SANDBOX"

// Shared is the part of an end-to-end test's environment that is slow to start, and that several test binaries can use at once.
type Shared struct {
	// Binary is the path of kdumgr.
	Binary  string
	Cluster *Cluster
	// MongoURI ends before the database's name. This MongoDB runs with IndexesOnly.
	MongoURI string
}

// sharedAddresses is the value of sharedVariable, in JSON.
type sharedAddresses struct {
	Binary, KubeconfigFile, MongoURI string
}

// StartShared builds kdumgr, and starts a cluster and a MongoDB.
// If a parent process has passed its own through Shared.Variable, StartShared returns those and starts nothing.
func (s *Sandbox) StartShared(ctx context.Context) (Shared, error) {
	if value := os.Getenv(sharedVariable); value != "" {
		return connectToShared(value)
	}
	// The cluster comes first, so that a machine without conda is told so before the long build.
	cluster, err := s.StartCluster(ctx)
	if err != nil {
		return Shared{}, err
	}
	mongoURI, err := s.StartMongo(ctx, IndexesOnly)
	if err != nil {
		return Shared{}, err
	}
	binary, err := s.BuildKdumgr(ctx)
	if err != nil {
		return Shared{}, err
	}
	return Shared{Binary: binary, Cluster: cluster, MongoURI: mongoURI}, nil
}

// Variable returns the NAME=value with which a child process's StartShared returns the same programs.
func (s Shared) Variable() (string, error) {
	value, err := json.Marshal(sharedAddresses{s.Binary, s.Cluster.KubeconfigFile, s.MongoURI})
	return sharedVariable + "=" + string(value), err
}

func connectToShared(value string) (Shared, error) {
	var addresses sharedAddresses
	if err := json.Unmarshal([]byte(value), &addresses); err != nil {
		return Shared{}, fmt.Errorf("read %s, which only `sandbox run` should set: %w", sharedVariable, err)
	}
	config, err := clientcmd.BuildConfigFromFlags("", addresses.KubeconfigFile)
	if err != nil {
		return Shared{}, err
	}
	cluster, err := newClusterClient(config.Host, config.CertData, config.KeyData, addresses.KubeconfigFile)
	if err != nil {
		return Shared{}, err
	}
	return Shared{Binary: addresses.Binary, Cluster: cluster, MongoURI: addresses.MongoURI}, nil
}
