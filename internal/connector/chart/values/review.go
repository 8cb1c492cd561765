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
	// An MNC, a slice differentiator or a key in hexadecimal may look like one of these.
	leadingZero  = regexp.MustCompile(`^[-+]?0[0-9]+$`)
	bareExponent = regexp.MustCompile(`^[0-9]+[eE][0-9]+$`)
	manyDigits   = regexp.MustCompile(`^-?[1-9][0-9]{18,}$`)
)

const setAgain = "is set again"

// longNumber is the text of a whole number that the YAML parser may have rounded.
type longNumber string

// settle returns the exact number, unless what was read is another value that won over this one.
func (n longNumber) settle(read json.Number) any {
	written, _ := json.Number(n).Float64()
	if rounded, _ := read.Float64(); rounded == written {
		read = json.Number(n)
	}
	return number(read)
}

// reviewer looks at how a document was written, which Helm's parser does not tell.
type reviewer struct {
	document
	warn func(string)
	long map[string]longNumber
}

// review warns of what is read otherwise than its writer may have meant, and returns the long
// numbers by their paths. Helm's parser has accepted the document, which bounds its aliases, but
// may have read only its first value: then it is not whole.
func (d document) review(warn func(string)) (long map[string]longNumber, whole bool) {
	var root yamlv3.Node
	r := reviewer{document: d, warn: warn, long: map[string]longNumber{}}
	decoder := yamlv3.NewDecoder(strings.NewReader(d.text))
	if decoder.Decode(&root) != nil || len(root.Content) == 0 {
		return nil, true
	}
	r.visit(root.Content[0], nil)
	return r.long, errors.Is(decoder.Decode(&root), io.EOF)
}

func (r reviewer) warnf(node *yamlv3.Node, at Path, format string, args ...any) {
	r.warn(fmt.Sprintf("line %d: %s %s", r.linesBefore+node.Line, at, fmt.Sprintf(format, args...)))
}

func (r reviewer) visit(node *yamlv3.Node, at Path) {
	switch node.Kind {
	case yamlv3.AliasNode:
		r.visit(node.Alias, at)
	case yamlv3.SequenceNode:
		for i, item := range node.Content {
			r.visit(item, at.child(i))
		}
	case yamlv3.MappingNode:
		r.visitMap(node, at)
	case yamlv3.ScalarNode:
		r.visitScalar(node, at)
	case yamlv3.DocumentNode:
	}
}

func (r reviewer) visitMap(node *yamlv3.Node, at Path) {
	seen := map[string]*yamlv3.Node{}
	for i := 0; i+1 < len(node.Content); i += 2 {
		key, value := node.Content[i], node.Content[i+1]
		if key.Tag == "!!merge" {
			merged := []*yamlv3.Node{value}
			if value.Kind == yamlv3.SequenceNode {
				merged = value.Content
			}
			for _, source := range merged {
				r.visit(source, at)
				for j, name := range cmp.Or(source.Alias, source).Content {
					if own := seen[name.Value]; own != nil && j%2 == 0 {
						r.warnf(own, at.child(name.Value), "is overridden by the << after it: put that first")
					}
				}
			}
			continue
		}
		inner := at.child(key.Value)
		if first, ok := seen[key.Value]; ok {
			r.warnf(key, inner, setAgain+", so all of it on line %d is ignored", r.linesBefore+first.Line)
		}
		seen[key.Value] = key
		if key.Style == 0 && leadingZero.MatchString(key.Value) {
			r.warnf(key, inner, "is a key that is read as a number, without its leading zero: quote it")
		}
		r.visit(value, inner)
	}
}

func (r reviewer) visitScalar(node *yamlv3.Node, at Path) {
	switch {
	case node.Style != 0:
	case leadingZero.MatchString(node.Value):
		r.warnf(node, at, "has a leading zero, and is read as a number, in octal if it can be: quote it to keep it as written")
	case node.Tag == "!!float" && bareExponent.MatchString(node.Value):
		r.warnf(node, at, "is read as a number with an exponent: quote it to keep it as written")
	case manyDigits.MatchString(node.Value):
		r.long[at.String()] = longNumber(node.Value)
		if _, err := strconv.ParseInt(node.Value, 10, 64); err != nil {
			r.warnf(node, at, "is too large for a number, and is kept as text: quote it")
		}
	}
}

// Duplicates warns of each key that a YAML document sets twice.
func Duplicates(text string, warn func(string)) {
	document{text: text}.review(func(warning string) {
		if strings.Contains(warning, setAgain) {
			warn(warning)
		}
	})
}
