package values

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
)

var (
	// Identifiers such as a mobile network code, a slice differentiator or a hexadecimal key can look like these numbers.
	leadingZero  = regexp.MustCompile(`^[-+]?0[0-9]+$`)
	bareExponent = regexp.MustCompile(`^[0-9]+[eE][0-9]+$`)
	manyDigits   = regexp.MustCompile(`^-?[1-9][0-9]{18,}$`)
)

const duplicateKeyWarning = "is set again"

// longNumber is the text of a whole number that is so long that the YAML parser may have rounded it.
type longNumber string

// restore returns the exact value of a number that the parser has read. If parsed is not this number
// rounded, then another value has overridden this number, and restore returns that value.
func (n longNumber) restore(parsed json.Number) any {
	writtenFloat, _ := json.Number(n).Float64()
	parsedFloat, _ := parsed.Float64()
	if parsedFloat == writtenFloat {
		return exactNumber(json.Number(n))
	}
	return exactNumber(parsed)
}

// linter inspects how a document was written. Helm's parser returns only the values, so the linter parses the text again.
type linter struct {
	document
	warn        func(string)
	longNumbers map[string]longNumber
}

// lint warns of YAML that is read differently from what its author probably meant. It returns the long
// numbers by path, and whether text follows the document's first value, which Helm's parser would ignore.
//
// Helm's parser must have accepted the document, because only that parser limits the expansion of aliases.
func (d document) lint(warn func(string)) (longNumbers map[string]longNumber, hasTrailingText bool) {
	var root yamlv3.Node
	decoder := yamlv3.NewDecoder(strings.NewReader(d.text))
	if decoder.Decode(&root) != nil || len(root.Content) == 0 {
		return nil, false
	}
	l := linter{document: d, warn: warn, longNumbers: map[string]longNumber{}}
	l.visit(root.Content[0], nil)
	return l.longNumbers, !errors.Is(decoder.Decode(&root), io.EOF)
}

func (l linter) warnf(node *yamlv3.Node, at Path, format string, args ...any) {
	l.warn(fmt.Sprintf("line %d: %s %s", l.linesBefore+node.Line, at, fmt.Sprintf(format, args...)))
}

func (l linter) visit(node *yamlv3.Node, at Path) {
	switch node.Kind {
	case yamlv3.AliasNode:
		l.visit(node.Alias, at)
	case yamlv3.SequenceNode:
		for i, item := range node.Content {
			l.visit(item, at.child(i))
		}
	case yamlv3.MappingNode:
		l.visitMap(node, at)
	case yamlv3.ScalarNode:
		l.visitScalar(node, at)
	case yamlv3.DocumentNode:
	}
}

func (l linter) visitMap(node *yamlv3.Node, at Path) {
	earlierKeys := map[string]*yamlv3.Node{}
	for i := 0; i+1 < len(node.Content); i += 2 {
		key, value := node.Content[i], node.Content[i+1]
		if key.Tag == "!!merge" {
			l.visitMerge(value, at, earlierKeys)
			continue
		}
		child := at.child(key.Value)
		if earlier, ok := earlierKeys[key.Value]; ok {
			l.warnf(key, child, duplicateKeyWarning+", so all of it on line %d is ignored", l.linesBefore+earlier.Line)
		}
		earlierKeys[key.Value] = key
		if key.Style == 0 && leadingZero.MatchString(key.Value) {
			l.warnf(key, child, "is a key that is read as a number, without its leading zero: quote it")
		}
		l.visit(value, child)
	}
}

// visitMerge visits the value of a << key. In Helm's parser, the merged keys override the keys before the <<.
func (l linter) visitMerge(value *yamlv3.Node, at Path, earlierKeys map[string]*yamlv3.Node) {
	sources := []*yamlv3.Node{value}
	if value.Kind == yamlv3.SequenceNode {
		sources = value.Content
	}
	for _, source := range sources {
		l.visit(source, at)
		entries := cmp.Or(source.Alias, source).Content
		for i := 0; i < len(entries); i += 2 {
			if earlier := earlierKeys[entries[i].Value]; earlier != nil {
				l.warnf(earlier, at.child(earlier.Value), "is overridden by the << after it: put the << first")
			}
		}
	}
}

func (l linter) visitScalar(node *yamlv3.Node, at Path) {
	if isQuotedOrTagged := node.Style != 0; isQuotedOrTagged {
		return
	}
	switch {
	case leadingZero.MatchString(node.Value):
		l.warnf(node, at, "has a leading zero, and is read as a number, in octal if possible: quote it to keep it as written")
	case node.Tag == "!!float" && bareExponent.MatchString(node.Value):
		l.warnf(node, at, "is read as a number with an exponent: quote it to keep it as written")
	case manyDigits.MatchString(node.Value):
		l.longNumbers[at.String()] = longNumber(node.Value)
		if _, err := strconv.ParseInt(node.Value, 10, 64); err != nil {
			l.warnf(node, at, "is too large for a number, and is kept as text: quote it")
		}
	}
}

// WarnOfDuplicateKeys warns of each key that a YAML document sets twice.
func WarnOfDuplicateKeys(text string, warn func(string)) {
	document{text: text}.lint(func(warning string) {
		if strings.Contains(warning, duplicateKeyWarning) {
			warn(warning)
		}
	})
}
