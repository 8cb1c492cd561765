package main

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

func parseServeFlags(t *testing.T, args string) (*serveFlags, *pflag.FlagSet) {
	t.Helper()
	f, flags := &serveFlags{}, pflag.NewFlagSet("serve", pflag.ContinueOnError)
	f.add(flags)
	require.NoError(t, flags.Parse(strings.Fields(args)))
	return f, flags
}

func TestFlagWinsOverItsVariableAndAVariableOverTheDefault(t *testing.T) {
	t.Setenv("KDUMGR_WORKERS", "3")
	t.Setenv("KDUMGR_WORKERS_PER_CLUSTER", "2")
	t.Setenv("KDUMGR_LEASE_TTL", "")
	f, flags := parseServeFlags(t, "--workers=5")
	require.NoError(t, setFlagsFromEnv(flags))
	require.Equal(t, 5, f.services.Operations.Workers.Total)
	require.Equal(t, 2, f.services.Operations.Workers.PerCluster)
	require.Equal(t, 15*time.Second, f.services.Operations.LeaseTTL)
}

func TestEveryInvalidVariableIsNamed(t *testing.T) {
	t.Setenv("KDUMGR_LEASE_TTL", "15")
	t.Setenv("KDUMGR_WORKERS", "many")
	_, flags := parseServeFlags(t, "")
	err := setFlagsFromEnv(flags)
	require.ErrorContains(t, err, "KDUMGR_LEASE_TTL")
	require.ErrorContains(t, err, "KDUMGR_WORKERS")
}

func TestInvalidFlagIsRefusedByName(t *testing.T) {
	firstError := func(args string) error {
		f, _ := parseServeFlags(t, args)
		if err := f.check(); err != nil {
			return err
		}
		if _, err := f.auth.load(slog.Default()); err != nil {
			return err
		}
		_, err := f.egress.load()
		return err
	}
	require.NoError(t, firstError(""))
	t.Chdir(t.TempDir())
	for args, flag := range map[string]string{
		"--lease-ttl=999ms":                   "--lease-ttl",
		"--operation-retention=0s":            "--operation-retention",
		"--max-operations-per-cluster=0":      "--max-operations",
		"--workers=0":                         "--workers",
		"--renderers=0":                       "--renderers",
		"--cached-clusters=0":                 "--cached-clusters",
		"--memory-budget=1MiB":                "--memory-budget",
		"--chart-retention=-1h":               "--chart-retention",
		"--max-chart-files=0":                 "--max-chart-files",
		"--max-streams-per-caller=0":          "--max-streams-per-caller",
		"--tls-key=key":                       "--tls-cert",
		"--tls-client-ca=ca":                  "--tls-client-ca",
		"--tls-cert=absent --tls-key=missing": "--tls-cert",
		"--auth-file=absent":                  "--auth-file",
		"--allow-exec=absent":                 "--allow-exec",
		"--egress-deny=example":               "--egress-deny",
	} {
		require.ErrorContains(t, firstError(args), flag, args)
	}
}

func TestRemoteCallersNeedTLSAndAPolicyOrInsecure(t *testing.T) {
	for args, want := range map[string]bool{
		"":                                   false,
		"--tls-cert=cert":                    false,
		"--auth-file=policy":                 false,
		"--tls-cert=cert --auth-file=policy": true,
		"--insecure":                         true,
	} {
		f, _ := parseServeFlags(t, args)
		require.Equal(t, want, f.auth.allowsRemote(), args)
	}
}

func TestContainersMemoryLimitLowersOnlyTheDefaults(t *testing.T) {
	fitted := func(limit kdu.Bytes, args string) string {
		f, flags := parseServeFlags(t, args)
		require.NoError(t, setFlagsFromEnv(flags))
		f.fitInto(limit, flags)
		require.NoError(t, f.check())
		return fmt.Sprint(f.services.MemoryBudget, f.services.Renderers, f.services.Catalog.Limits.RenderMemory.Max)
	}
	require.Equal(t, "512MiB 8 1GiB", fitted(8192*kdu.MiB, ""))
	require.Equal(t, "512MiB 4 1GiB", fitted(2048*kdu.MiB, ""))
	require.Equal(t, "128MiB 1 256MiB", fitted(512*kdu.MiB, ""))
	t.Setenv("KDUMGR_RENDERERS", "3")
	require.Equal(t, "400MiB 3 256MiB", fitted(512*kdu.MiB, "--memory-budget=400MiB"))
}
