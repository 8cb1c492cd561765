package values

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"
)

// documentBoundary matches a "---" line, with any directives before it, or a "..." line.
var documentBoundary = regexp.MustCompile(`(?m)^(?:(?:%.*\n)*---|\.\.\.)(?:\s|$)`)

// leadingEndMarker matches the "..." that ends the previous document.
var leadingEndMarker = regexp.MustCompile(`^\.\.\.(\s|$)`)

// toUnixLines converts line breaks, and removes a byte-order mark at a line's start, where concatenated files have one.
var toUnixLines = strings.NewReplacer("\r\n\uFEFF", "\n", "\n\uFEFF", "\n", "\r\n", "\n", "\r", "\n")

// Normalize prepares a YAML or JSON file for a YAML parser, whichever program saved the file. It removes
// byte-order marks, converts line breaks, and rewrites the JSON escapes that YAML lacks.
func Normalize(text string) string {
	text = toUnixLines.Replace(strings.TrimPrefix(text, "\uFEFF"))
	if json.Valid([]byte(text)) {
		text = jsonEscape.ReplaceAllStringFunc(text, toYAMLEscape)
	}
	return text
}

// jsonEscape matches the escapes that YAML lacks: surrogate pairs, which Python writes, and \/, which PHP
// writes. It also matches an escaped backslash, so that the second backslash does not start a match.
var jsonEscape = regexp.MustCompile(`\\\\|\\/|(?i)\\ud[89ab]..\\ud[c-f]..`)

func toYAMLEscape(escape string) string {
	var character string
	_ = json.Unmarshal([]byte(`"`+escape+`"`), &character)
	return strings.Trim(strconv.QuoteToASCII(character), `"`)
}

// FromYAML parses a file in the same way as a `yaml` layer.
func FromYAML(text string, warn func(string)) (Values, error) {
	tree := Values{}
	return tree, applyYAML(tree, text, warn)
}

// applyYAML applies each of the text's documents in turn, like separate layers.
func applyYAML(into Values, text string, warn func(string)) error {
	for _, doc := range splitDocuments(Normalize(text)) {
		tree, err := doc.parse(warn)
		if err != nil {
			return err
		}
		overlay(into, tree)
	}
	return nil
}

// document is one YAML document of a layer.
type document struct {
	text string
	// linesBefore converts a line number in the document to a line number in the layer.
	linesBefore int
}

func splitDocuments(text string) []document {
	var documents []document
	start, linesBefore := 0, 0
	for _, boundary := range append(documentBoundary.FindAllStringIndex(text, -1), []int{len(text)}) {
		end := boundary[0]
		doc := document{text: leadingEndMarker.ReplaceAllString(text[start:end], "$1"), linesBefore: linesBefore}
		documents = append(documents, doc)
		start = end
		linesBefore += strings.Count(doc.text, "\n")
	}
	return documents
}

func (d document) parse(warn func(string)) (Values, error) {
	var parsed any
	err := yaml.Unmarshal([]byte(d.text), &parsed, func(decoder *json.Decoder) *json.Decoder {
		decoder.UseNumber()
		return decoder
	})
	if err != nil {
		return nil, d.syntaxError(err)
	}
	tree, ok := parsed.(Values)
	if !ok && parsed != nil {
		return nil, fmt.Errorf("line %d: values must be a map of `key: value`, not a list or a single value", d.linesBefore+1)
	}
	longNumbers, hasTrailingText := d.lint(warn)
	if hasTrailingText {
		return nil, fmt.Errorf("the document from line %d goes on after its values have ended: "+
			"check that its first line is not indented and its braces match, and put --- between documents", d.linesBefore+1)
	}
	return Transform(tree, func(at Path, leaf any) any {
		number, ok := leaf.(json.Number)
		if !ok {
			return leaf
		}
		// Formatting a path is slow, and few documents have a long number.
		if len(longNumbers) > 0 {
			if long, ok := longNumbers[at.String()]; ok {
				return long.restore(number)
			}
		}
		return exactNumber(number)
	}), nil
}

var (
	parserErrorPrefix = regexp.MustCompile(`^(?:error converting YAML to JSON: )?(?:yaml: )?(?:line (\d+): )?`)
	// quotesValues matches the parser's messages that quote a part of the values, which may be secret.
	quotesValues = regexp.MustCompile(`^(invalid map key|unsupported map key|cannot decode|unknown anchor|json: unsupported value)`)
)

// pasteHints has advice for the mistakes that come from pasting values from a web page.
var pasteHints = map[*regexp.Regexp]string{
	regexp.MustCompile(`(?m)^\x60{3}`):      "remove the Markdown fence",
	regexp.MustCompile(`(?m)(^ *|:)\x{A0}`): "replace the no-break spaces with plain ones",
	regexp.MustCompile(`(?m)^\s*//`):        "a comment starts with #, not //",
}

// syntaxError rewrites the parser's error so that it has the line in the layer, gives advice, and quotes no value.
func (d document) syntaxError(err error) error {
	prefix := parserErrorPrefix.FindStringSubmatch(err.Error())
	message := err.Error()[len(prefix[0]):]
	switch quotesValues.FindString(message) {
	case "invalid map key", "unsupported map key":
		message = "a key is null, a map or a list: quote a value that starts with {{"
	case "cannot decode":
		message = "a value does not fit its !!tag"
	case "unknown anchor":
		message = "an alias has no anchor: quote a value that starts with *"
	case "json: unsupported value":
		message = ".inf and .nan are not values that a chart can take"
	}
	if strings.ContainsRune(d.text, 0) {
		message += ": the text may be UTF-16 without a byte-order mark; save it as UTF-8"
	}
	line, _ := strconv.Atoi(prefix[1])
	if line == 0 {
		line = d.firstBadLine(err)
	}
	lines := strings.Split(d.text, "\n")
	if line <= len(lines) && strings.HasPrefix(strings.TrimLeft(lines[line-1], " "), "\t") {
		message += ": indent with spaces, not tabs"
	}
	for mistake, hint := range pasteHints {
		if mistake.MatchString(d.text) {
			message += ": " + hint
		}
	}
	return errors.New("line " + strconv.Itoa(d.linesBefore+line) + ": " + message)
}

// firstBadLine finds the line of an error that the parser reported without a line number. It searches
// for the shortest prefix of the document that fails with the same error.
func (d document) firstBadLine(err error) int {
	lines := strings.SplitAfter(d.text, "\n")
	return 1 + sort.Search(len(lines)-1, func(last int) bool {
		var ignored any
		prefixErr := yaml.Unmarshal([]byte(strings.Join(lines[:last+1], "")), &ignored)
		return prefixErr != nil && prefixErr.Error() == err.Error()
	})
}
