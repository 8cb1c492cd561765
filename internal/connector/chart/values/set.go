package values

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"helm.sh/helm/v3/pkg/strvals"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func applySet(into Values, text string) error { return setError(strvals.ParseInto(text, into)) }

func applySetString(into Values, text string) error {
	return setError(strvals.ParseIntoString(text, into))
}

func applySetLiteral(into Values, text string) error {
	return setError(strvals.ParseLiteralInto(text, into))
}

// leadingKey matches a key up to its '='. A backslash escapes the next character.
var leadingKey = regexp.MustCompile(`(?s)^(?:[^=,\\]|\\.)+=`)

// isJSONObject reports whether the text of a set_json layer is one object, as Helm 4 allows, and not a list of key=value.
func isJSONObject(text string) bool {
	return strings.HasPrefix(strings.TrimSpace(text), "{") && json.Valid([]byte(text))
}

// applySetJSON parses the JSON itself, because Helm's parser would round long numbers.
func applySetJSON(into Values, text string) error {
	if isJSONObject(text) {
		tree, err := FromJSON([]byte(text))
		overlay(into, tree)
		return err
	}
	for text != "" {
		assignment := leadingKey.FindString(text)
		if assignment == "" {
			return errNoValue
		}
		key := strings.TrimSuffix(assignment, "=")
		text = strings.TrimLeftFunc(text[len(assignment):], unicode.IsSpace)
		var value any
		if text != "" && text[0] != ',' {
			decoder := json.NewDecoder(strings.NewReader(text))
			decoder.UseNumber()
			if err := decoder.Decode(&value); err != nil {
				return fmt.Errorf("the value of %s is not JSON: %w", key, err)
			}
			text = strings.TrimLeftFunc(text[decoder.InputOffset():], unicode.IsSpace)
		}
		text = strings.TrimPrefix(text, ",")
		if err := setKey(into, key, transform(value, nil, exactLeaf)); err != nil {
			return err
		}
	}
	return nil
}

func applySetList(into Values, list *kdumgrv1.SetList) error {
	key := list.GetKey()
	if leadingKey.FindString(key+"=") != key+"=" {
		return fmt.Errorf(`%q is not a single key: write the key as in a set layer, with a backslash before any '=' or ','`, key)
	}
	items := make([]any, len(list.GetItems()))
	for i, item := range list.GetItems() {
		items[i] = item
	}
	return setKey(into, key, items)
}

// setKey sets a key in Helm's notation to a value that is already parsed. It uses the parser for
// `--set-file`, the only one that lets its caller supply the value.
func setKey(into Values, key string, value any) error {
	return setError(strvals.ParseIntoFile(key+"=-", into, func([]rune) (any, error) { return value, nil }))
}

var errNoValue = errors.New(`an item has no value: write key=value, with a backslash before a comma that belongs to a value`)

// setError rewords two of Helm's errors. The first quotes the text after a comma, which may be half
// of a password. The second is the message of a Go panic.
func setError(err error) error {
	switch {
	case err == nil:
		return nil
	case strings.Contains(err.Error(), "has no value"):
		return errNoValue
	case strings.Contains(err.Error(), "interface conversion"):
		return errors.New("a key treats a value as a map or a list, but an earlier layer or item gave that value another type")
	}
	return err
}
