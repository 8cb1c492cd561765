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

func applySet(into Values, text string) error { return explain(strvals.ParseInto(text, into)) }

func applySetString(into Values, text string) error {
	return explain(strvals.ParseIntoString(text, into))
}

func applySetLiteral(into Values, text string) error {
	return explain(strvals.ParseLiteralInto(text, into))
}

// leadingKey matches a key up to its '='. A backslash escapes the next character.
var leadingKey = regexp.MustCompile(`(?s)^(?:[^=,\\]|\\.)+=`)

// applySetJSON reads the JSON itself, because Helm's parser rounds its numbers.
func applySetJSON(into Values, text string) error {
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
		return fmt.Errorf(`%q is not one key: write it as for set, with a backslash before any '=' or ','`, key)
	}
	items := make([]any, len(list.GetItems()))
	for i, item := range list.GetItems() {
		items[i] = item
	}
	return setKey(into, key, items)
}

// setKey puts a finished value at a key in Helm's notation. The parser for `--set-file` is the one
// that asks its caller for the value.
func setKey(into Values, key string, value any) error {
	return explain(strvals.ParseIntoFile(key+"=-", into, func([]rune) (any, error) { return value, nil }))
}

var errNoValue = errors.New(`an item has no value: write key=value, with a backslash before a comma that belongs to a value`)

// explain rewords two of Helm's errors. One quotes what follows a comma, which may be half a
// password; the other is a Go panic.
func explain(err error) error {
	switch {
	case err == nil:
		return nil
	case strings.Contains(err.Error(), "has no value"):
		return errNoValue
	case strings.Contains(err.Error(), "interface conversion"):
		return errors.New("a key goes into a value that an earlier layer or item made something other than that map or list")
	}
	return err
}
