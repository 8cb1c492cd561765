package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/proto"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// chartFlags are Helm's flags for finding a chart.
type chartFlags struct {
	chart       kdumgrv1.Chart
	keyringFile string
	login       credentialFlags
}

func (f *chartFlags) register(flags *pflag.FlagSet) {
	f.login.register(flags)
	flags.StringVar(&f.chart.Version, "version", "", "the chart's `version`, or a range of versions")
	flags.BoolVar(&f.chart.Devel, "devel", false, "also consider prerelease versions")
	flags.StringVar(&f.chart.RepositoryUrl, "repo", "", "the `URL` of the chart's repository")
	flags.BoolVar(&f.chart.Verify, "verify", false, "check the chart against its provenance file; needs --keyring")
	flags.StringVar(&f.keyringFile, "keyring", "", "a `file` with the public keys for --verify")
	flags.BoolVar(&f.chart.DependencyUpdate, "dependency-update", false, "download the dependencies that are missing from charts/")
}

// read returns the chart that a CHART argument names.
func (f *chartFlags) read(s *session, name string) (*kdumgrv1.Chart, error) {
	if f.keyringFile != "" {
		keyring, err := readFile(f.keyringFile)
		if err != nil {
			return nil, fmt.Errorf("--keyring: %w", err)
		}
		f.chart.Keyring = keyring
	}
	credentials, err := f.login.read(s)
	if err != nil {
		return nil, err
	}
	f.chart.Credentials = credentials
	if err := s.setChartSource(&f.chart, "", name); err != nil {
		return nil, err
	}
	return &f.chart, nil
}

// readOptional is read for a command whose CHART argument may be left out. It then returns nil.
func (f *chartFlags) readOptional(s *session, chartArgs []string) (*kdumgrv1.Chart, error) {
	if len(chartArgs) > 0 {
		return f.read(s, chartArgs[0])
	}
	if proto.Size(&f.chart) > 0 {
		return nil, errors.New("--version, --devel, --repo, --verify and --dependency-update need the CHART argument")
	}
	return nil, nil
}

// credentialFlags are the flags for logging in to a repository or a registry.
type credentialFlags struct {
	credentials               kdumgrv1.Credentials
	caFile, certFile, keyFile string
	passwordFromStdin         bool
}

func (f *credentialFlags) register(flags *pflag.FlagSet) {
	c := &f.credentials
	flags.StringVar(&c.Username, "username", "", "the `user` name for the repository")
	flags.StringVar(&c.Password, "password", "", "the `password` for the repository")
	flags.BoolVar(&f.passwordFromStdin, "password-stdin", false, "read the repository's password from the standard input")
	flags.StringVar(&c.Token, "repo-token", "", "a bearer `token` for the repository")
	flags.StringVar(&f.caFile, "ca-file", "", "verify the repository's certificate with this CA `file`")
	flags.StringVar(&f.certFile, "cert-file", "", "a `file` with a client certificate for the repository")
	flags.StringVar(&f.keyFile, "key-file", "", "a `file` with the key of --cert-file")
	flags.BoolVar(&c.PassCredentials, "pass-credentials", false,
		"also send the credentials to other hosts that the repository's index names")
	flags.BoolVar(&c.PlainHttp, "plain-http", false, "connect to a registry over HTTP instead of HTTPS")
	flags.BoolVar(&c.InsecureSkipTlsVerify, "insecure-skip-tls-verify", false, "do not verify the repository's certificate")
}

// read returns nil if the user gave no credentials, so that the server uses those that it has stored for the repository.
func (f *credentialFlags) read(s *session) (*kdumgrv1.Credentials, error) {
	c := &f.credentials
	var passwordFile string
	if f.passwordFromStdin {
		passwordFile = stdinName
	}
	for _, source := range []struct {
		file  string
		field *string
	}{{f.caFile, &c.Ca}, {f.certFile, &c.Cert}, {f.keyFile, &c.Key}, {passwordFile, &c.Password}} {
		if source.file == "" {
			continue
		}
		text, err := s.readText(source.file)
		if err != nil {
			return nil, err
		}
		*source.field = strings.TrimRight(text, "\r\n")
	}
	if proto.Size(c) == 0 {
		return nil, nil
	}
	return c, nil
}
