package kdu

import (
	"fmt"
	"strings"
)

// Mask stands for secret data in what is read back.
const Mask = "__MASKED__"

// MaxMessageBytes keeps an error, which travels twice in a gRPC trailer, within the 8 KiB that
// clients take by default.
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

// Enumerate joins the first few items for a message, and counts the rest.
func Enumerate(items []string, separator string) string {
	const most = 8
	if len(items) == 0 {
		return "none"
	}
	if len(items) <= most {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s%sand %d more", strings.Join(items[:most], separator), separator, len(items)-most)
}
