package kdu

import (
	"fmt"
	"strings"
)

// Mask replaces secret data in responses, errors and events.
const Mask = "__MASKED__"

// MaxMessageBytes limits an error's message. A gRPC status may have less of it, so that it fits into a proxy's buffer.
const MaxMessageBytes = 2500

// Shorten returns valid UTF-8 of at most limit bytes. It cuts from the middle, because errors tend
// to name the place first and the cause last.
func Shorten(text string, limit int) string {
	const gap = " [...] "
	if len(text) > limit {
		half := (limit - len(gap)) / 2
		text = text[:half] + gap + text[len(text)-half:]
	}
	return strings.ToValidUTF8(text, "")
}

// Enumerate joins items for an error message. After the first eight it only counts the rest, and no items give "none".
func Enumerate(items []string, separator string) string {
	const maxShown = 8
	if len(items) == 0 {
		return "none"
	}
	if len(items) <= maxShown {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s%sand %d more", strings.Join(items[:maxShown], separator), separator, len(items)-maxShown)
}

// ConvertStrings converts a list from one string type to another.
func ConvertStrings[To, From ~string](from []From) (to []To) {
	for _, text := range from {
		to = append(to, To(text))
	}
	return to
}
