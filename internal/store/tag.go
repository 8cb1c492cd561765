package store

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// tag is one fact about a record that lists can filter on, such as "cluster=edge1". A record and a
// filter get their tags from the same code, and a value is never more than text in one.
type tag string

// tags collects the tags of the facts that are set.
type tags []tag

func (t tags) text(name, value string) tags {
	if value == "" {
		return t
	}
	return append(t, tag(name+"="+value))
}

func (t tags) enum(name string, value interface {
	protoreflect.Enum
	String() string
},
) tags {
	if value.Number() == 0 {
		return t
	}
	return t.text(name, value.String())
}

// labels needs keys without '=', as kdu.CheckLabels ensures.
func (t tags) labels(labels map[string]string) tags {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		t = append(t, tag("label:"+key+"="+labels[key]))
	}
	return t
}
