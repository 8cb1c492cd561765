package values

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// replicaKeys are OSM's, in the order that it tries them.
var replicaKeys = []string{"replicaCount", "replicas"}

var pathStep = regexp.MustCompile(`(?:[^.\\]|\\.)+`)

// ReplicaCount returns the count under a dotted path, and its key.
func ReplicaCount(all Values, resource string) (Path, int32, error) {
	var at Path
	holder := all
	for _, step := range pathStep.FindAllString(resource, -1) {
		step = strings.ReplaceAll(step, `\.`, ".")
		holder, _ = holder[step].(Values)
		at = at.child(step)
	}
	for _, key := range replicaKeys {
		if count, ok := asCount(holder[key]); ok {
			return at.child(key), count, nil
		}
	}
	place := "at their top level"
	if len(at) > 0 {
		place = fmt.Sprintf("under %.200q", at)
	}
	return nil, 0, NotScalable(all, "the values have no number for replicaCount or replicas "+place)
}

func asCount(value any) (int32, bool) {
	count, err := strconv.ParseInt(fmt.Sprint(value), 10, 32)
	return int32(count), err == nil && count >= 0
}

// NotScalable returns the error for a resource that cannot be scaled, with all that might.
func NotScalable(all Values, why string) error {
	var paths []string
	Transform(all, func(at Path, leaf any) any {
		key, _ := at[len(at)-1].(string)
		if _, ok := asCount(leaf); ok && slices.Contains(replicaKeys, key) && !strings.HasSuffix(at[:len(at)-1].key(), "[]") {
			paths = append(paths, strconv.Quote(at[:len(at)-1].String()))
		}
		return leaf
	})
	if slices.Sort(paths); len(paths) == 0 {
		return kdu.FieldErrorf(kdu.NotScalable, "resource", "%s, and no path has a replica count", why)
	}
	return kdu.FieldErrorf(kdu.NotScalable, "resource", "%s. The paths with a replica count are %s", why, strings.Join(slices.Compact(paths), ", "))
}

// Tree returns values that have only one, at a path of keys.
func (p Path) Tree(value any) Values {
	key, _ := p[0].(string)
	if len(p) > 1 {
		value = p[1:].Tree(value)
	}
	return Values{key: value}
}
