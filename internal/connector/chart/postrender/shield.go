package postrender

import (
	"bufio"
	"errors"
	"io"
	"maps"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// Kustomize changes some things that it was not asked to: it rounds long numbers, drops an object
// that is annotated as local, and trips over annotations that look like numbers. They pass it as text
// with one of these in front.
const (
	numberShield = "kdumgr-shielded-number:"
	keyShield    = "kdumgr-shielded-key-"
)

var misreadKey = regexp.MustCompile(`^(?:[0-9].*|(?i:true|false|null)|config\.kubernetes\.io/local-config)$`)

// rewrite changes a tree in place. change is given each value with its own key and its parent's.
func rewrite(value any, parent string, change func(parent, key string, value any) (string, any)) {
	switch value := value.(type) {
	case map[string]any:
		changed := make(map[string]any, len(value))
		for key, inner := range value {
			rewrite(inner, key, change)
			key, inner = change(parent, key, inner)
			changed[key] = inner
		}
		clear(value)
		maps.Copy(value, changed)
	case []any:
		for i, inner := range value {
			rewrite(inner, "", change)
			_, value[i] = change("", "", inner)
		}
	}
}

func shield(parent, key string, value any) (string, any) {
	if parent == "annotations" && misreadKey.MatchString(key) {
		key = keyShield + key
	}
	if number, ok := value.(int64); ok && (number > 1<<53 || number < -1<<53) {
		value = numberShield + strconv.FormatInt(number, 10)
	}
	return key, value
}

// shieldObject also gives an annotation without a value the empty one that it has in a cluster.
func shieldObject(parent, key string, value any) (string, any) {
	if parent == "annotations" && value == nil {
		value = ""
	}
	return shield(parent, key, value)
}

func unshield(_, key string, value any) (string, any) {
	if text, _ := value.(string); strings.HasPrefix(text, numberShield) {
		value, _ = strconv.ParseInt(text[len(numberShield):], 10, 64)
	}
	return strings.TrimPrefix(key, keyShield), value
}

// shieldPatch returns a patch's documents as JSON, read as objects are. One that cannot be read stays
// as it is, for Kustomize to refuse.
func shieldPatch(text string) string {
	var documents []string
	for reader := yaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text))); ; {
		raw, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return strings.Join(documents, "\n---\n")
		}
		var patch any
		if err != nil || yaml.Unmarshal(raw, &patch) != nil {
			return text
		}
		rewrite(patch, "", shield)
		if encoded, err := json.Marshal(patch); err == nil && patch != nil {
			documents = append(documents, string(encoded))
		}
	}
}
