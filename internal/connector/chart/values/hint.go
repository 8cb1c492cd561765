package values

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

// The functions in this file notice two mistakes that Helm's notation for `--set` invites.

const jsonHint = "a value looks like JSON: use set_json (--set-json) for a list or a map, or set_literal (--set-literal) for text"

// maxJSONCandidates limits how often one layer is parsed in search of JSON.
const maxJSONCandidates = 16

var startOfJSON = regexp.MustCompile(`=\s*[\[{]`)

// firstJSONValue returns the first value in a set layer that is a JSON list or map, or "".
func firstJSONValue(text string) string {
	for _, match := range startOfJSON.FindAllStringIndex(text, maxJSONCandidates) {
		rest := text[match[1]-1:]
		decoder := json.NewDecoder(strings.NewReader(rest))
		var value json.RawMessage
		if decoder.Decode(&value) != nil {
			continue
		}
		if after := strings.TrimSpace(rest[decoder.InputOffset():]); after == "" || after[0] == ',' {
			return string(value)
		}
	}
	return ""
}

// withJSONHint takes the outcome of parsing a set layer. If the layer has JSON, it adds a hint to the error, or else warns.
// asText is whether the layer's values are meant as text. Helm's parser keeps a list without a comma as text, but not a map.
func withJSONHint(parseErr error, text string, asText bool, warn func(string)) error {
	value := firstJSONValue(text)
	switch {
	case value == "":
		return parseErr
	case parseErr != nil:
		// The parser's own message would quote a piece of the JSON.
		return fmt.Errorf("the text is not a list of key=value: %s", jsonHint)
	case !asText || value[0] == '{':
		warn(jsonHint)
	}
	return nil
}

// warnOfEscapedDot warns of a backslash before a dot in the key of a set_literal layer.
func warnOfEscapedDot(text string, warn func(string)) {
	if key, _, _ := strings.Cut(text, "="); strings.Contains(key, `\.`) {
		warn(`in set_literal (--set-literal) a backslash does not escape a dot, so the key is split into nested keys there. ` +
			`For a key with a dot in it, use set_json (--set-json) with the value in double quotes`)
	}
}
