package client

import (
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// DecodeText returns the text of a file in UTF-8, or in the UTF-16 that PowerShell writes. name is for the error.
func DecodeText(name string, content []byte) (string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	if err != nil || !utf8.Valid(text) {
		return "", fmt.Errorf("%s is neither UTF-8 nor UTF-16 with a byte-order mark: save it as UTF-8", name)
	}
	return string(text), nil
}
