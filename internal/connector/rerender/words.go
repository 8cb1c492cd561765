// Package rerender makes a new render of a deployed revision's chart and values agree with that revision.
//
// A release Secret does not have all that went into its manifest. It lacks the types of numbers, the post-renderer, and the
// exact version of Helm. FindTypes recovers the types by trying them. KeepDeployed covers all the rest.
package rerender

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
)

// Words counts the words with a digit that a revision's objects and hooks have, by where they are. Only such a word can be a
// number's text. Comparing words, and not lines, shows which of two numbers in one line differs.
type Words map[placedWord]int

type placedWord struct {
	// place is the object and the field, or "" for the YAML text, in which 2e+08 and 200000000 differ even without quotes.
	place string
	// previous is the word before this one, with or without a digit.
	previous, word string
}

// WordsOf returns the words of a YAML text and of the objects in it.
func WordsOf(text string, documents []manifest.Document) Words {
	words := Words{}
	words.addText("", text)
	for _, document := range documents {
		ref := document.UnresolvedRef()
		for key, value := range document.Body.Object {
			words.addValue(ref.String()+" "+key, value, ref.Is(kube.Secrets) && key == "data")
		}
	}
	return words
}

func (words Words) addValue(place string, value any, isBase64 bool) {
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			words.addValue(place+"."+key, inner, isBase64)
		}
	case []any:
		for i, inner := range value {
			// An item's name stays the same when an upgrade adds an item before it.
			words.addValue(place+"."+cmp.Or(nameOf(inner), strconv.Itoa(i)), inner, false)
		}
	case string:
		if isBase64 {
			decoded, _ := base64.StdEncoding.DecodeString(value)
			value = string(decoded)
		}
		words.addText(place, value)
	default:
		words.addText(place, fmt.Sprint(value))
	}
}

func (words Words) addText(place, text string) {
	separates := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '+' && r != '.' }
	previous := ""
	for word := range strings.FieldsFuncSeq(text, separates) {
		if strings.ContainsAny(word, "0123456789") {
			words[placedWord{place, previous, word}]++
		}
		previous = word
	}
}

// Without returns the words that other lacks. A generated value's word is always among them, so it never decides a comparison.
func (words Words) Without(other Words) Words {
	rest := Words{}
	for word, count := range words {
		if count > other[word] {
			rest[word] = count - other[word]
		}
	}
	return rest
}

// Mention reports whether a text is a part of any of the words.
func (words Words) Mention(text string) bool {
	for placed := range words {
		if strings.Contains(placed.word, strings.TrimPrefix(text, "-")) {
			return true
		}
	}
	return false
}

func (words Words) total() (sum int) {
	for _, count := range words {
		sum += count
	}
	return sum
}
