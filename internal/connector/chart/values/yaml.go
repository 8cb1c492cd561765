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

// documentStart matches a "---" line, with any directives before it, or a "..." line.
var documentStart = regexp.MustCompile(`(?m)^(?:(?:%.*\n)*---|\.\.\.)(?:\s|$)`)

// documentEnd matches the "..." of the document before.
var documentEnd = regexp.MustCompile(`^\.\.\.(\s|$)`)

// savingMarks replaces line breaks, and byte-order marks: files that were joined have several.
var savingMarks = strings.NewReplacer("\r\n\uFEFF", "\n", "\n\uFEFF", "\n", "\r\n", "\n", "\r", "\n")

// Clean returns a YAML or JSON file's text without the marks of the program that saved it.
func Clean(text string) string {
	text = savingMarks.Replace(strings.TrimPrefix(text, "\uFEFF"))
	if json.Valid([]byte(text)) {
		text = jsonEscape.ReplaceAllStringFunc(text, respell)
	}
	return text
}

// FromYAML reads one file as a `yaml` layer.
func FromYAML(text string, warn func(string)) (Values, error) {
	tree := Values{}
	return tree, applyYAML(tree, text, warn)
}

// applyYAML takes each of the text's documents as a layer.
func applyYAML(into Values, text string, warn func(string)) error {
	text = Clean(text)
	start, linesBefore := 0, 0
	for _, next := range append(documentStart.FindAllStringIndex(text, -1), []int{len(text)}) {
		doc := document{text: documentEnd.ReplaceAllString(text[start:next[0]], "$1"), linesBefore: linesBefore}
		tree, err := doc.parse(warn)
		if err != nil {
			return err
		}
		overlay(into, tree)
		start, linesBefore = next[0], linesBefore+strings.Count(doc.text, "\n")
	}
	return nil
}

// jsonEscape matches an escaped backslash, or an escape that YAML lacks: Python's surrogate pairs and
// PHP's slashes.
var jsonEscape = regexp.MustCompile(`\\\\|\\/|(?i)\\ud[89ab]..\\ud[c-f]..`)

func respell(escape string) string {
	var character string
	_ = json.Unmarshal([]byte(`"`+escape+`"`), &character)
	return strings.Trim(strconv.QuoteToASCII(character), `"`)
}

// document is one YAML document, and its place in the layer.
type document struct {
	text        string
	linesBefore int
}

func (d document) parse(warn func(string)) (Values, error) {
	var parsed any
	err := yaml.Unmarshal([]byte(d.text), &parsed, func(decoder *json.Decoder) *json.Decoder {
		decoder.UseNumber()
		return decoder
	})
	if err != nil {
		return nil, d.explain(err)
	}
	tree, ok := parsed.(Values)
	if !ok && parsed != nil {
		return nil, fmt.Errorf("line %d: values must be a map of `key: value`, not a list or a lone value", d.linesBefore+1)
	}
	written, whole := d.review(warn)
	if !whole {
		return nil, fmt.Errorf("the document from line %d goes on after its values have ended: "+
			"check that its first line is not indented and its braces match, and put --- between documents", d.linesBefore+1)
	}
	return Transform(tree, func(at Path, leaf any) any {
		read, ok := leaf.(json.Number)
		if !ok {
			return leaf
		}
		if len(written) > 0 {
			if doubt, ok := written[at.String()]; ok {
				return doubt.settle(read)
			}
		}
		return number(read)
	}), nil
}

var (
	parserPrefix = regexp.MustCompile(`^(?:error converting YAML to JSON: )?(?:yaml: )?(?:line (\d+): )?`)
	// These messages go on to print a part of the values.
	quotesValues = regexp.MustCompile(`^(invalid map key|unsupported map key|cannot decode|unknown anchor|json: unsupported value)`)
)

// advices are for what comes along when values are pasted from a page.
var advices = map[*regexp.Regexp]string{
	regexp.MustCompile(`(?m)^\x60{3}`):      "remove the Markdown fence",
	regexp.MustCompile(`(?m)(^ *|:)\x{A0}`): "replace the no-break spaces with plain ones",
	regexp.MustCompile(`(?m)^\s*//`):        "a comment starts with #, not //",
}

// explain gives a parser's error its line in the layer.
func (d document) explain(err error) error {
	prefix := parserPrefix.FindStringSubmatch(err.Error())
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
	if lines := strings.Split(d.text, "\n"); line <= len(lines) && strings.HasPrefix(strings.TrimLeft(lines[line-1], " "), "\t") {
		message += ": indent with spaces, not tabs"
	}
	for mark, advice := range advices {
		if mark.MatchString(d.text) {
			message += ": " + advice
		}
	}
	return errors.New("line " + strconv.Itoa(d.linesBefore+line) + ": " + message)
}

// firstBadLine places an error that the parser gave no line: it is where the document's beginning
// first fails in the same way.
func (d document) firstBadLine(err error) int {
	lines := strings.SplitAfter(d.text, "\n")
	return 1 + sort.Search(len(lines)-1, func(last int) bool {
		var ignored any
		partial := yaml.Unmarshal([]byte(strings.Join(lines[:last+1], "")), &ignored)
		return partial != nil && partial.Error() == err.Error()
	})
}
