package values

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"strconv"
)

// Helm reads every number in YAML or in a release as a float64. A float64 prints with an exponent from a
// million up, and loses digits above 2^53. Charts are written to expect floats, so each whole number gets
// the type that behaves most like a float64 and is still exact:
//
//	below a million             float64, as in Helm
//	exact in a float64          wholeFloat: compares as a float, and prints without an exponent
//	otherwise within int64      wholeInt: prints exactly with any verb, and compares only with integers
//	larger                      a string of its digits, as with `--set`
type (
	wholeFloat float64
	wholeInt   int64
)

const smallestWithExponent = 1e6

// exactNumber converts a JSON number to the type in the table above.
func exactNumber(text json.Number) any {
	whole, isInteger := new(big.Int).SetString(text.String(), 10)
	if isInteger && !whole.IsInt64() {
		return text.String()
	}
	float, _ := text.Float64()
	size := math.Abs(float)
	switch {
	case isInteger && new(big.Float).SetInt(whole).Cmp(big.NewFloat(float)) != 0:
		return wholeInt(whole.Int64())
	case math.IsInf(float, 0):
		return text.String()
	case size >= smallestWithExponent && size < 1<<63 && float == math.Trunc(float):
		return wholeFloat(float)
	}
	return float
}

func (w wholeFloat) String() string                { return wholeInt(w).String() }
func (w wholeFloat) Format(f fmt.State, verb rune) { wholeInt(w).Format(f, verb) }
func (w wholeFloat) MarshalJSON() ([]byte, error)  { return []byte(w.String()), nil }
func (w wholeFloat) MarshalTOML() ([]byte, error)  { return w.MarshalJSON() }
func (w wholeFloat) MarshalYAML() (any, error)     { return int64(w), nil }

func (w wholeInt) String() string { return strconv.FormatInt(int64(w), 10) }

func (w wholeInt) Format(f fmt.State, verb rune) {
	var value any = int64(w)
	switch verb {
	case 'e', 'E', 'f', 'F', 'g', 'G':
		value = new(big.Float).SetInt64(int64(w))
	case 's', 'q':
		value = w.String()
	}
	_, _ = fmt.Fprintf(f, fmt.FormatString(f, verb), value)
}

func exactLeaf(_ Path, leaf any) any {
	if text, ok := leaf.(json.Number); ok {
		return exactNumber(text)
	}
	return leaf
}

// FromJSON parses the values that a revision stores. Empty text gives empty values.
func FromJSON(text []byte) (Values, error) {
	tree, err := decodeJSON(text)
	if err != nil {
		return nil, err
	}
	return Transform(tree, exactLeaf), nil
}

// decodeJSON leaves each number as a json.Number.
func decodeJSON(text []byte) (tree Values, err error) {
	if len(text) == 0 {
		return nil, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err = decoder.Decode(&tree)
	return tree, err
}

// ForSchema returns a copy whose numbers have types that the schema validator knows.
func ForSchema(tree Values) Values {
	return Transform(tree, func(_ Path, leaf any) any {
		switch whole := leaf.(type) {
		case wholeFloat:
			return int64(whole)
		case wholeInt:
			return int64(whole)
		}
		return leaf
	})
}
