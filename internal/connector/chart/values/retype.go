package values

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A release Secret stores a whole number in the same way however it was given. But Helm renders a number from `--set` as an
// int64, and one from a file as a float64, and a template can tell them apart.

// NumberType is one of the two types that Helm gives to a whole number.
type NumberType int

// The types.
const (
	Float NumberType = iota + 1
	Int
)

// NumberTypes says which type the numbers at some paths get. A key is a Path's String.
type NumberTypes map[string]NumberType

// WholeNumber is a whole number in stored values.
type WholeNumber struct {
	Path string
	// Digits is the number as it is stored. It is also how an Int renders.
	Digits string
	// FloatText is how the number renders as a Float, if that has an exponent, and else "". It is also "" if a Float would lose
	// some of the digits, because the number then was no Float when it was stored.
	FloatText string
	FitsInt   bool
}

// WholeNumbers returns the whole numbers in the JSON of a revision's values, sorted by path. It finds none in invalid JSON.
func WholeNumbers(text []byte) []WholeNumber {
	tree, _ := decodeJSON(text)
	var numbers []WholeNumber
	Transform(tree, func(at Path, leaf any) any {
		stored, ok := leaf.(json.Number)
		if !ok || strings.ContainsAny(stored.String(), ".eE") {
			return leaf
		}
		_, err := stored.Int64()
		number := WholeNumber{Path: at.String(), Digits: stored.String(), FitsInt: err == nil}
		float, _ := stored.Float64()
		if math.Abs(float) >= smallestWithExponent && strconv.FormatFloat(float, 'f', -1, 64) == number.Digits {
			number.FloatText = fmt.Sprint(float)
		}
		numbers = append(numbers, number)
		return leaf
	})
	slices.SortFunc(numbers, func(a, b WholeNumber) int { return strings.Compare(a.Path, b.Path) })
	return numbers
}

// Apply returns a copy of the tree in which the whole numbers at the paths have their types.
func (types NumberTypes) Apply(tree Values) Values {
	return Transform(tree, func(at Path, leaf any) any {
		digits := fmt.Sprint(leaf)
		if float, ok := leaf.(float64); ok {
			digits = strconv.FormatFloat(float, 'f', -1, 64)
		}
		switch types[at.String()] {
		case Float:
			if float, err := strconv.ParseFloat(digits, 64); err == nil {
				return float
			}
		case Int:
			if whole, err := strconv.ParseInt(digits, 10, 64); err == nil {
				return whole
			}
		}
		return leaf
	})
}
