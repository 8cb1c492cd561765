package helmcli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"

	"github.com/kdumgr/kdumgr/internal/client"
)

// systemSettingsFile is for a caller that controls the environment, and finds the program through a link.
const systemSettingsFile = "/etc/kdumgr/kdumgr-helm.yaml"

// settingsFile is the content of a settings file. The keys are flags of the kdumgr command line.
type settingsFile struct {
	Server     string `yaml:"server"`
	TLS        bool   `yaml:"tls"`
	ServerCA   string `yaml:"server-ca"`
	TokenFile  string `yaml:"token-file"`
	ClientCert string `yaml:"client-cert"`
	ClientKey  string `yaml:"client-key"`
	Monitor    bool   `yaml:"monitor"`
}

// serverSettings say how to reach the server, and what to ask of it.
type serverSettings struct {
	client.Settings
	// monitor has the server keep the caller's kubeconfig, and check the cluster with it.
	monitor bool
}

// readSettings returns the settings in effect. A variable wins over the settings file.
func readSettings() (serverSettings, error) {
	file, err := findAndReadSettingsFile()
	if err != nil {
		return serverSettings{}, err
	}
	settings := client.Settings{
		Server:    cmp.Or(os.Getenv("KDUMGR_SERVER"), file.Server, client.DefaultServer),
		CAFile:    cmp.Or(os.Getenv("KDUMGR_SERVER_CA"), file.ServerCA),
		CertFile:  cmp.Or(os.Getenv("KDUMGR_CLIENT_CERT"), file.ClientCert),
		KeyFile:   cmp.Or(os.Getenv("KDUMGR_CLIENT_KEY"), file.ClientKey),
		Token:     os.Getenv("KDUMGR_TOKEN"),
		TokenFile: os.Getenv("KDUMGR_TOKEN_FILE"),
		ReadText:  readTextFile,
	}
	if settings.Token == "" && settings.TokenFile == "" {
		settings.TokenFile = file.TokenFile
	}
	settings.TLS, err = boolVariable("KDUMGR_TLS", file.TLS)
	if err != nil {
		return serverSettings{}, err
	}
	monitor, err := boolVariable("KDUMGR_MONITOR", file.Monitor)
	if err != nil {
		return serverSettings{}, err
	}
	return serverSettings{settings, monitor}, nil
}

// boolVariable returns the value of an environment variable, or ifUnset if the variable is unset or empty.
func boolVariable(name string, ifUnset bool) (bool, error) {
	text := os.Getenv(name)
	if text == "" {
		return ifUnset, nil
	}
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, fmt.Errorf("%s is %q, but must be true or false", name, text)
	}
	return value, nil
}

// findAndReadSettingsFile reads the file that $KDUMGR_CONFIG names, or else the first that exists of the file beside the
// program and the system's file.
func findAndReadSettingsFile() (settingsFile, error) {
	if path := os.Getenv("KDUMGR_CONFIG"); path != "" {
		return readSettingsFile(path)
	}
	paths := []string{systemSettingsFile}
	if program, err := os.Executable(); err == nil {
		paths = []string{filepath.Join(filepath.Dir(program), filepath.Base(systemSettingsFile)), systemSettingsFile}
	}
	for _, path := range paths {
		if file, err := readSettingsFile(path); !errors.Is(err, fs.ErrNotExist) {
			return file, err
		}
	}
	return settingsFile{}, nil
}

// readSettingsFile refuses unknown keys. A relative path in the file starts from the file's directory.
func readSettingsFile(path string) (settingsFile, error) {
	text, err := readTextFile(path)
	if err != nil {
		return settingsFile{}, fmt.Errorf("kdumgr's settings file: %w", err)
	}
	var file settingsFile
	decoder := yamlv3.NewDecoder(strings.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&file); err != nil && !errors.Is(err, io.EOF) {
		return settingsFile{}, fmt.Errorf("kdumgr's settings file %s must have lines such as `server: host:50051`, "+
			"with the keys server, tls, server-ca, token-file, client-cert, client-key and monitor: %w", path, err)
	}
	for _, name := range []*string{&file.ServerCA, &file.TokenFile, &file.ClientCert, &file.ClientKey} {
		if *name != "" && !filepath.IsAbs(*name) {
			*name = filepath.Join(filepath.Dir(path), *name)
		}
	}
	return file, nil
}

func readTextFile(path string) (string, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	return client.DecodeText(path, content)
}
