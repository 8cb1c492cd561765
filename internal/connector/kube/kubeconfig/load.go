package kubeconfig

import (
	"encoding/base64"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"
)

// quotedKey matches the part of an error in which the YAML parser prints a key that is not a string.
// Such a key may be a token in braces.
var quotedKey = regexp.MustCompile(`(?s)map key.*`)

// load parses a kubeconfig, and explains the usual mistakes. Its errors quote no credentials.
func load(text string) (*api.Config, error) {
	data := []byte(strings.TrimPrefix(text, "\uFEFF"))
	parsed, err := clientcmd.Load(data)
	if err == nil {
		return parsed, nil
	}
	if strings.Contains(err.Error(), "cannot unmarshal string into Go value") {
		return nil, invalid("is not the text of a kubeconfig: send the file's content, not its path and not in base64")
	}
	if strings.Contains(err.Error(), "illegal base64 data") {
		if field := findInvalidBase64(data); field != "" {
			return nil, invalid("%s is not valid base64: put the whole PEM file there in base64, as %s does", field, flatten)
		}
	}
	return nil, invalid("is not the text of a kubeconfig: %s", quotedKey.ReplaceAllString(err.Error(), "map key"))
}

// findInvalidBase64 describes the first `*-data` field that is not base64, or returns "". client-go's error names no field.
func findInvalidBase64(data []byte) string {
	var file struct {
		Clusters, Users []struct {
			Name          string
			Cluster, User map[string]any
		}
	}
	if err := yaml.Unmarshal(data, &file); err != nil {
		return ""
	}
	for _, entry := range slices.Concat(file.Clusters, file.Users) {
		kind, fields := "cluster", entry.Cluster
		if entry.User != nil {
			kind, fields = "user", entry.User
		}
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			value, _ := fields[name].(string)
			if _, err := base64.StdEncoding.DecodeString(value); err != nil && slices.Contains(dataFields, name) {
				return fmt.Sprintf("`%s` of %s %.200q", name, kind, entry.Name)
			}
		}
	}
	return ""
}

var dataFields = []string{"certificate-authority-data", "client-certificate-data", "client-key-data"}
