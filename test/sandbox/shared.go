package sandbox

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/tools/clientcmd"
)

// sharedVariable is the environment variable through which one process offers its Shared to the processes that it starts.
const sharedVariable = "KDUMGR_TEST_SANDBOX"

// Shared is the part of an end-to-end test's environment that is slow to start, and that several test binaries can use at once.
type Shared struct {
	// Binary is the path of kdumgr, which has the race detector if the running program has. PlainBinary never has.
	Binary, PlainBinary string
	Cluster             *Cluster
	// MongoURI ends before the database's name. This MongoDB runs with IndexesOnly.
	MongoURI string
}

// sharedAddresses is the value of sharedVariable, in JSON.
type sharedAddresses struct {
	Binary, PlainBinary, KubeconfigFile, MongoURI string
}

// StartShared builds kdumgr, and starts a cluster and a MongoDB.
// If a parent process has passed its own through Shared.Variable, StartShared returns those and starts nothing.
func (s *Sandbox) StartShared(ctx context.Context) (Shared, error) {
	if value := os.Getenv(sharedVariable); value != "" {
		return connectToShared(value)
	}
	// The control plane then needs less processor time, and more memory. The benchmark does not come this way.
	s.toolEnv = []string{"GOGC=300"}
	var shared Shared
	starting, ctx := errgroup.WithContext(ctx)
	starting.Go(func() (err error) {
		shared.Cluster, err = s.StartCluster(ctx)
		if err != nil {
			return err
		}
		// So far the process group has only the control plane. This fails only if its priority is lower already.
		_ = syscall.Setpriority(syscall.PRIO_PGRP, s.groupLeader.Process.Pid, s.ControlPlaneNiceness)
		shared.MongoURI, err = s.StartMongo(ctx, IndexesOnly)
		return err
	})
	starting.Go(func() (err error) {
		shared.Binary, err = s.BuildKdumgr(ctx)
		shared.PlainBinary = shared.Binary
		if err != nil || !hasRaceDetector() {
			return err
		}
		shared.PlainBinary, err = s.buildPlainKdumgr(ctx)
		return err
	})
	err := starting.Wait()
	return shared, err
}

// Variable returns the NAME=value with which a child process's StartShared returns the same programs.
func (s Shared) Variable() (string, error) {
	value, err := json.Marshal(sharedAddresses{s.Binary, s.PlainBinary, s.Cluster.KubeconfigFile, s.MongoURI})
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
	return Shared{Binary: addresses.Binary, PlainBinary: addresses.PlainBinary, Cluster: cluster, MongoURI: addresses.MongoURI}, nil
}
