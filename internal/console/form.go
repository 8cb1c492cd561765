package console

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// form reads a request's fields, and notes each so that the page can show it with its value.
type form struct {
	values url.Values
	Path   string
	Fields []field
	// err is about the first field whose value is not valid.
	err error
}

type field struct {
	Name, Label, Value, Hint string
	// Options are the only values that the field may have, if there are any.
	Options []option
	Wide    bool
}

type option struct{ Value, Text string }

// form returns the fields of the URL or, for a POST, of the body.
func (r *request) form() *form {
	if len(r.PostForm) > 0 {
		return &form{values: r.PostForm, Path: r.URL.EscapedPath()}
	}
	return &form{values: r.URL.Query(), Path: r.URL.EscapedPath()}
}

// IsSet reports whether any field has a value.
func (f *form) IsSet() bool {
	return slices.ContainsFunc(f.Fields, func(field field) bool { return field.Value != "" })
}

func (f *form) refuse(format string, args ...any) {
	if f.err == nil {
		f.err = status.Errorf(codes.InvalidArgument, format, args...)
	}
}

func (f *form) add(field field) string {
	field.Value = strings.TrimSpace(f.values.Get(field.Name))
	// The API's messages can carry only UTF-8.
	if valid := strings.ToValidUTF8(field.Value, "\uFFFD"); valid != field.Value {
		f.refuse("%s is not UTF-8 text", field.Name)
		field.Value = valid
	}
	f.Fields = append(f.Fields, field)
	return field.Value
}

func (f *form) text(name, label, hint string) string {
	return f.add(field{Name: name, Label: label, Hint: hint})
}

func (f *form) search(hint string) string {
	return f.add(field{Name: "q", Label: "Search", Hint: hint, Wide: true})
}

// choice returns the value of one of the options. The first is the default.
func (f *form) choice(name, label string, options ...option) string {
	value := f.add(field{Name: name, Label: label, Options: options})
	var allowed []string
	for _, option := range options {
		if option.Value == value {
			return value
		}
		if option.Value != "" {
			allowed = append(allowed, option.Value)
		}
	}
	if value != "" {
		f.refuse("%s is %q, and must be empty or one of: %s", name, value, strings.Join(allowed, ", "))
	}
	return options[0].Value
}

// number parses the text of a field. Empty text is 0.
func (f *form) number(name, text string) int32 {
	n, err := strconv.ParseInt(text, 10, 32)
	if text != "" && (err != nil || n < 0) {
		f.refuse("%s is %q, and must be a whole number of 0 or more", name, text)
		return 0
	}
	return int32(n)
}

// setValues returns the fields that have a value.
func (f *form) setValues() url.Values {
	values := url.Values{}
	for _, field := range f.Fields {
		if field.Value != "" {
			values.Set(field.Name, field.Value)
		}
	}
	return values
}

type apiEnum interface {
	~int32
	protoreflect.Enum
	String() string
}

// valuesOf returns an enum's values, without the unspecified one.
func valuesOf[E apiEnum]() (all []E) {
	values := E(0).Descriptor().Values()
	for i := 1; i < values.Len(); i++ {
		all = append(all, E(values.Get(i).Number()))
	}
	return all
}

// enumChoice returns the values that were chosen, or nil for any. The field offers each value, and any groups of values.
func enumChoice[E apiEnum](f *form, name, label string, groups ...[]E) []E {
	for _, value := range valuesOf[E]() {
		groups = append(groups, []E{value})
	}
	options, chosen := []option{{"", "any"}}, map[string][]E{}
	for _, group := range groups {
		var words []string
		for _, value := range group {
			words = append(words, wordOf(value))
		}
		value := strings.ReplaceAll(strings.Join(words, ","), " ", "-")
		options, chosen[value] = append(options, option{value, strings.Join(words, " or ")}), group
	}
	return chosen[f.choice(name, label, options...)]
}

// oneOf is enumChoice for a filter that takes one value, or the unspecified value for any.
func oneOf[E apiEnum](f *form, name, label string) E {
	if chosen := enumChoice[E](f, name, label); len(chosen) > 0 {
		return chosen[0]
	}
	return 0
}
