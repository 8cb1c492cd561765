package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Server is a running `kdumgr serve`, with clients for it.
type Server struct {
	*Process
	kdumgrv1.ChartServiceClient
	kdumgrv1.ClusterServiceClient
	kdumgrv1.EventServiceClient
	kdumgrv1.FleetServiceClient
	kdumgrv1.KDUServiceClient
	kdumgrv1.OperationServiceClient
	kdumgrv1.ServerServiceClient
	kdumgrv1.StackServiceClient

	Address string
	// HTTPURL is where the API and the console are served, without a final slash, if the server has --http-listen.
	HTTPURL string
	Conn    *grpc.ClientConn
}

// BuildKdumgr compiles kdumgr into the sandbox and returns its path. The working directory must be inside the module.
//
// kdumgr is built with the same -race, -tags and CGO_ENABLED as the running program. So a test with the race detector gets a
// server with the race detector, and the build reuses the packages that Go has compiled for the running program.
func (s *Sandbox) BuildKdumgr(ctx context.Context) (string, error) {
	return build(ctx, "", "kdumgr", filepath.Join(s.Dir, "kdumgr"), ownBuildSettings())
}

// buildPlainKdumgr compiles kdumgr as `make install` does, whatever the running program was built with.
func (s *Sandbox) buildPlainKdumgr(ctx context.Context) (string, error) {
	return build(ctx, "", "kdumgr", filepath.Join(s.Dir, "kdumgr-plain"), installSettings)
}

// BuildKdumgrHelm compiles kdumgr-helm as `make install` does, and returns its path.
func (s *Sandbox) BuildKdumgrHelm(ctx context.Context) (string, error) {
	return build(ctx, "", "kdumgr-helm", filepath.Join(s.Dir, "kdumgr-helm"), installSettings)
}

var installSettings = []debug.BuildSetting{{Key: "CGO_ENABLED", Value: "0"}}

// BuildRelease is BuildKdumgr for an earlier commit of the repository in a directory.
func (s *Sandbox) BuildRelease(ctx context.Context, repository, commit string) (string, error) {
	source := filepath.Join(s.Dir, "source-"+commit)
	for _, args := range [][]string{{"clone", "--quiet", "--no-checkout", repository, source}, {"-C", source, "checkout", "--quiet", commit}} {
		if _, err := output(exec.CommandContext(ctx, "git", args...)); err != nil {
			return "", err
		}
	}
	return build(ctx, source, "kdumgr", filepath.Join(s.Dir, "kdumgr-"+commit), ownBuildSettings())
}

func ownBuildSettings() []debug.BuildSetting {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Settings
	}
	return nil
}

func hasRaceDetector() bool {
	return slices.Contains(ownBuildSettings(), debug.BuildSetting{Key: "-race", Value: "true"})
}

func build(ctx context.Context, source, program, binary string, settings []debug.BuildSetting) (string, error) {
	// Without the debugger's tables, linking takes half the time.
	cmd := exec.CommandContext(ctx, "go", "build", "-ldflags=-w", "-o", binary)
	cmd.Dir = source
	for _, setting := range settings {
		switch setting.Key {
		case "-race", "-tags":
			cmd.Args = append(cmd.Args, setting.Key+"="+setting.Value)
		case "CGO_ENABLED":
			cmd.Env = append(os.Environ(), "CGO_ENABLED="+setting.Value)
		}
	}
	cmd.Args = append(cmd.Args, "github.com/kdumgr/kdumgr/cmd/"+program)
	_, err := output(cmd)
	return binary, err
}

var (
	servingLine = regexp.MustCompile(`msg=serving address=(\S+)`)
	// The server logs httpLine before servingLine.
	httpLine = regexp.MustCompile(`msg="serving HTTP" url=(\S+)`)
)

// StartKdumgr runs `kdumgr serve` on a free port with a new data directory and with the repository `stable` on loopback,
// unless args say otherwise. From the caller's environment the server inherits only the proxy settings.
func (s *Sandbox) StartKdumgr(ctx context.Context, binary string, args ...string) (*Server, error) {
	return s.StartKdumgrWith(ctx, binary, nil, args...)
}

// StartKdumgrWith is StartKdumgr with more environment variables.
func (s *Sandbox) StartKdumgrWith(ctx context.Context, binary string, env []string, args ...string) (*Server, error) {
	data, err := os.MkdirTemp(s.Dir, "data-")
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(binary,
		append([]string{"serve", "--listen=127.0.0.1:0", "--data-dir=" + data, "--stable-repo-url=http://127.0.0.1:1/stable"}, args...)...)
	cmd.Dir = data
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return !strings.HasSuffix(strings.ToUpper(name), "_PROXY")
	})
	cmd.Env = append(cmd.Env, env...)
	process, err := s.Start(cmd)
	if err != nil {
		return nil, err
	}
	server := &Server{Process: process}
	err = server.Await(ctx, func(context.Context) error {
		match := servingLine.FindStringSubmatch(server.Log())
		if match == nil {
			return errors.New("the server has not logged its address")
		}
		server.Address = match[1]
		return nil
	})
	if err != nil {
		return nil, err
	}
	if match := httpLine.FindStringSubmatch(server.Log()); match != nil {
		server.HTTPURL = match[1]
	}
	return server.Connect()
}

// Connect returns the same server with clients on a new connection, which the caller must close.
func (s *Server) Connect(options ...grpc.DialOption) (_ *Server, err error) {
	server := &Server{Process: s.Process, Address: s.Address, HTTPURL: s.HTTPURL}
	server.Conn, err = grpc.NewClient(server.Address, append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(kdumgrv1.MaxMessageSize)),
	}, options...)...)
	if err != nil {
		return nil, err
	}
	server.ChartServiceClient = kdumgrv1.NewChartServiceClient(server.Conn)
	server.ClusterServiceClient = kdumgrv1.NewClusterServiceClient(server.Conn)
	server.FleetServiceClient = kdumgrv1.NewFleetServiceClient(server.Conn)
	server.EventServiceClient = kdumgrv1.NewEventServiceClient(server.Conn)
	server.KDUServiceClient = kdumgrv1.NewKDUServiceClient(server.Conn)
	server.ServerServiceClient = kdumgrv1.NewServerServiceClient(server.Conn)
	server.StackServiceClient = kdumgrv1.NewStackServiceClient(server.Conn)
	server.OperationServiceClient = kdumgrv1.NewOperationServiceClient(server.Conn)
	return server, nil
}

var monitoringLine = regexp.MustCompile(`msg=monitoring address=(\S+)`)

func (s *Server) metricsAddress() (string, error) {
	match := monitoringLine.FindStringSubmatch(s.Log())
	if match == nil {
		return "", errors.New("the server has no --metrics-listen")
	}
	return match[1], nil
}

// Monitor returns the status and the body of a path on the server's --metrics-listen.
func (s *Server) Monitor(ctx context.Context, path string) (code int, body string, err error) {
	address, err := s.metricsAddress()
	if err != nil {
		return 0, "", err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+path, nil)
	if err != nil {
		return 0, "", err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, "", err
	}
	text, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text), errors.Join(err, resp.Body.Close())
}

// Metric returns the value of a series, which is named with its labels as in a scrape.
func (s *Server) Metric(ctx context.Context, series string) (float64, error) {
	_, page, err := s.Monitor(ctx, "/metrics")
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(page) {
		if value, found := strings.CutPrefix(line, series+" "); found {
			return strconv.ParseFloat(strings.TrimSpace(value), 64)
		}
	}
	return 0, fmt.Errorf("the server has no series %s", series)
}
