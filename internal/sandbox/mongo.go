package sandbox

import (
	"context"
	"errors"
	"net"
	"os"
)

// StartMongo runs a standalone MongoDB, and returns its URI up to the database's name.
func (s *Sandbox) StartMongo(ctx context.Context) (string, error) {
	if _, err := mongod.Path(ctx); errors.Is(err, ErrNoInstaller) && hasDocker(ctx) {
		return s.startMongoInDocker(ctx)
	}
	data, err := os.MkdirTemp(s.Dir, "mongod-")
	if err != nil {
		return "", err
	}
	ports, err := freePorts(1)
	if err != nil {
		return "", err
	}
	process, err := s.startTool(ctx, mongod, "--dbpath", data, "--bind_ip", "127.0.0.1", "--port", ports[0],
		"--nounixsocket", "--wiredTigerCacheSizeGB", "0.25", "--setParameter", "diagnosticDataCollectionEnabled=false")
	if err != nil {
		return "", err
	}
	address := "127.0.0.1:" + ports[0]
	return "mongodb://" + address + "/", process.Await(ctx, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
