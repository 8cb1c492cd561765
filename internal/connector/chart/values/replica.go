package values

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// replicaKeys are the keys that OSM scales by, in the order in which OSM tries them.
var replicaKeys = []string{"replicaCount", "replicas"}

// pathStep matches one key of a dotted path. A backslash escapes a dot.
var pathStep = regexp.MustCompile(`(?:[^.\\]|\\.)+`)

// ReplicaCount returns the path and the value of a resource's replica count. resource is a dotted path into the values.
func ReplicaCount(all Values, resource string) (Path, int32, error) {
	var at Path
	parent := all
	for _, step := range pathStep.FindAllString(resource, -1) {
		step = strings.ReplaceAll(step, `\.`, ".")
		parent, _ = parent[step].(Values)
		at = at.child(step)
	}
	for _, key := range replicaKeys {
		if count, ok := asCount(parent[key]); ok {
			return at.child(key), count, nil
		}
	}
	where := "at their top level"
	if len(at) > 0 {
		where = fmt.Sprintf("under %.200q", at)
	}
	return nil, 0, NotScalable(all, "the values have no number for replicaCount or replicas "+where)
}

func asCount(value any) (int32, bool) {
	count, err := strconv.ParseInt(fmt.Sprint(value), 10, 32)
	return int32(count), err == nil && count >= 0
}

// NotScalable returns the error for a resource that cannot be scaled. The error lists the paths that have a replica count.
func NotScalable(all Values, why string) error {
	var paths []string
	Transform(all, func(at Path, leaf any) any {
		key, _ := at[len(at)-1].(string)
		parent := at[:len(at)-1]
		if _, ok := asCount(leaf); ok && slices.Contains(replicaKeys, key) && !strings.HasSuffix(parent.key(), "[]") {
			paths = append(paths, describePath(parent))
		}
		return leaf
	})
	if len(paths) == 0 {
		return kdu.FieldErrorf(kdu.NotScalable, "resource", "%s, and no path has a replica count", why)
	}
	slices.Sort(paths)
	list := strings.Join(slices.Compact(paths), ", ")
	return kdu.FieldErrorf(kdu.NotScalable, "resource", "%s. The paths with a replica count are %s", why, list)
}

func describePath(path Path) string {
	if len(path) == 0 {
		return `"" (the top level)`
	}
	return strconv.Quote(path.String())
}

// Tree returns values that set only this path. The path must have no list index.
func (p Path) Tree(value any) Values {
	key, _ := p[0].(string)
	if len(p) > 1 {
		value = p[1:].Tree(value)
	}
	return Values{key: value}
}
