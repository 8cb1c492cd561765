package apply

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// unknownFieldWarning matches the API server's warning about a field that it has dropped.
var unknownFieldWarning = regexp.MustCompile(`^unknown field "(.*)"$`)

// warnIfNotStored compares the reply to a write with the desired object, and warns of the fields that the API server or a
// webhook has dropped or changed. It leaves out the fields that already have a warning, and it quotes no values.
func (a *Applier) warnIfNotStored(item *Item, desired, reply *kube.Object) {
	for _, warning := range a.Client.MissingWarnings(desired, reply) {
		a.Warn(item.String() + ": " + warning)
	}
	var paths []string
	for _, difference := range differences(comparer{ignoreServerChanges: true, ignoreAddedItems: true}, desired, reply) {
		unescaped := strings.ReplaceAll(difference.Path, `\.`, ".")
		warned := slices.ContainsFunc(item.warnedFields, func(field string) bool { return overlap(field, unescaped) })
		if !warned {
			paths = append(paths, difference.Path)
		}
	}
	if len(paths) > 0 {
		a.Warn(fmt.Sprintf("%s does not have what the chart sets in %s: the API server or a webhook has dropped or changed it",
			item, kdu.Enumerate(paths, ", ")))
	}
}

// noteWarning remembers the field that one of the API server's warnings is about.
func (i *Item) noteWarning(text string) {
	if match := unknownFieldWarning.FindStringSubmatch(text); match != nil {
		i.warnedFields = append(i.warnedFields, match[1])
	}
}

// overlap reports whether two paths are the same, or one leads into the other.
func overlap(a, b string) bool { return isWithin(a, b) || isWithin(b, a) }

func isWithin(path, parent string) bool {
	return path == parent || strings.HasPrefix(path, parent+".") || strings.HasPrefix(path, parent+"[")
}
