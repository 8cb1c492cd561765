package store

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// tag is a property of a record that lists can filter on, such as "cluster=edge1". A record and a filter build their
// tags with the same code. Tags are compared as plain text, so a caller's value can never act as a query operator.
type tag string

// knownTagNames has the name of each tag that this server writes.
var knownTagNames = []string{
	"name", "namespace", "cluster", "chart", "state", "kind", "scope", "reader", "held", "unsettled", "uid", "server", "caller",
	"type", "condition", "drifted", "fleet", "created",
}

func (t tag) isKnown() bool {
	name, _, _ := strings.Cut(string(t), "=")
	return strings.HasPrefix(name, "label:") || slices.Contains(knownTagNames, name)
}

// tags builds a list of tags. Its methods leave out properties that are not set.
type tags []tag

func (t tags) text(name, value string) tags {
	if value == "" {
		return t
	}
	return append(t, tag(name+"="+value))
}

// tagForEach returns a tag with the same name for each of the values.
func tagForEach[T ~string](name string, values []T) (all tags) {
	for _, value := range values {
		all = all.text(name, string(value))
	}
	return all
}

func callerTag(name string) tag { return tag("caller=" + name) }

// value returns the value of the first tag with a name, or "".
func (t tags) value(name string) string {
	for _, candidate := range t {
		if value, found := strings.CutPrefix(string(candidate), name+"="); found {
			return value
		}
	}
	return ""
}

type namedEnum interface {
	protoreflect.Enum
	String() string
}

func (t tags) enum(name string, value namedEnum) tags {
	if value.Number() == 0 {
		return t
	}
	return t.text(name, value.String())
}

// labels adds a tag for each label, even if its value is empty. Keys must not contain '=', which kdu.CheckLabels ensures.
func (t tags) labels(labels map[string]string) tags {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		t = append(t, tag("label:"+key+"="+labels[key]))
	}
	return t
}

// toLabels is the inverse of labels.
func (t tags) toLabels() map[string]string {
	labels := map[string]string{}
	for _, candidate := range t {
		if label, found := strings.CutPrefix(string(candidate), "label:"); found {
			key, value, _ := strings.Cut(label, "=")
			labels[key] = value
		}
	}
	return labels
}
