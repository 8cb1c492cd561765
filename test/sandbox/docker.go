package sandbox

import (
	"context"
	"os/exec"

	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/modules/k3s"
	"github.com/testcontainers/testcontainers-go/modules/mongodb"
)

// This file serves machines that have Docker and no conda. CI compiles it and cannot run it.
// If the program that made the sandbox is killed, testcontainers' reaper removes the containers.

func hasDocker(ctx context.Context) bool {
	return exec.CommandContext(ctx, "docker", "info").Run() == nil
}

func (s *Sandbox) terminateOnClose(container testcontainers.Container) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, func() error { return testcontainers.TerminateContainer(container) })
}

func (s *Sandbox) startMongoInDocker(ctx context.Context, args []string) (string, error) {
	container, err := mongodb.Run(ctx, "mongo:8.0", testcontainers.WithCmdArgs(args...))
	s.terminateOnClose(container)
	if err != nil {
		return "", err
	}
	address, err := container.PortEndpoint(ctx, "27017/tcp", "mongodb")
	return address + "/", err
}

// StartK3s runs k3s in Docker and returns its kubeconfig, or ErrNoInstaller without Docker.
func (s *Sandbox) StartK3s(ctx context.Context) ([]byte, error) {
	if !hasDocker(ctx) {
		return nil, ErrNoInstaller
	}
	container, err := k3s.Run(ctx, "rancher/k3s:v1.34.3-k3s1")
	s.terminateOnClose(container)
	if err != nil {
		return nil, err
	}
	return container.GetKubeConfig(ctx)
}
