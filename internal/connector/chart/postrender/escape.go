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

// Kustomize makes some changes that nobody asked for. It rounds integers above 2^53, drops an object with
// the local-config annotation, and fails on annotation keys that look like numbers, booleans or null.
// To prevent that, such values and keys pass through Kustomize as strings with these prefixes.
const (
	escapedNumberPrefix = "kdumgr-escaped-number:"
	escapedKeyPrefix    = "kdumgr-escaped-key-"
)

var unsafeAnnotationKey = regexp.MustCompile(`^(?:[0-9].*|(?i:true|false|null)|config\.kubernetes\.io/local-config)$`)

// rewriteFunc returns the new key and value of a map's entry. parentKey is the key of the map itself.
// For a list's item both keys are empty.
type rewriteFunc func(parentKey, key string, value any) (string, any)

// rewriteTree applies rewrite to every entry and item below value, in place. ownKey is value's key in its parent.
func rewriteTree(value any, ownKey string, rewrite rewriteFunc) {
	switch value := value.(type) {
	case map[string]any:
		rewritten := make(map[string]any, len(value))
		for key, child := range value {
			rewriteTree(child, key, rewrite)
			newKey, newChild := rewrite(ownKey, key, child)
			rewritten[newKey] = newChild
		}
		clear(value)
		maps.Copy(value, rewritten)
	case []any:
		for i, child := range value {
			rewriteTree(child, "", rewrite)
			_, value[i] = rewrite("", "", child)
		}
	}
}

func escape(parentKey, key string, value any) (string, any) {
	if parentKey == "annotations" && unsafeAnnotationKey.MatchString(key) {
		key = escapedKeyPrefix + key
	}
	if number, ok := value.(int64); ok && (number > 1<<53 || number < -1<<53) {
		value = escapedNumberPrefix + strconv.FormatInt(number, 10)
	}
	return key, value
}

// escapeInObject is escape, and also turns a null annotation into "", as the API server does. In a patch, null means deletion.
func escapeInObject(parentKey, key string, value any) (string, any) {
	if parentKey == "annotations" && value == nil {
		value = ""
	}
	return escape(parentKey, key, value)
}

func unescape(_, key string, value any) (string, any) {
	text, _ := value.(string)
	if digits, ok := strings.CutPrefix(text, escapedNumberPrefix); ok {
		value, _ = strconv.ParseInt(digits, 10, 64)
	}
	return strings.TrimPrefix(key, escapedKeyPrefix), value
}

// escapePatch parses a patch in the same way as the objects, escapes it, and returns its documents as JSON.
// It returns a patch that cannot be parsed unchanged, so that Kustomize reports the error.
func escapePatch(text string) string {
	var documents []string
	reader := yaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	for {
		raw, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return strings.Join(documents, "\n---\n")
		}
		if err != nil {
			return text
		}
		var patch any
		if err := yaml.Unmarshal(raw, &patch); err != nil {
			return text
		}
		if patch == nil {
			continue
		}
		rewriteTree(patch, "", escape)
		encoded, err := json.Marshal(patch)
		if err != nil {
			return text
		}
		documents = append(documents, string(encoded))
	}
}
