package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// The help texts of flags that several commands have.
const (
	postRenderUsage     = "a YAML `file` with labels, patches and images for Kustomize to apply to the rendered objects"
	instanceLabelsUsage = "labels by which 'list --selector' finds the instance"
	revealSecretsUsage  = "do not mask Secrets and sensitive values"
	revealDiffsUsage    = "do not mask Secrets and sensitive values in the diffs"
)

// flagNameOf returns the flag that is named after a request field: "post-render" for post_render.
func flagNameOf(field string) string { return strings.ReplaceAll(field, "_", "-") }

// hideFlags hides shared flags that have no effect on this command.
func hideFlags(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		_ = cmd.Flags().MarkHidden(name)
	}
}

// documentFlag names a YAML file that holds one field of a request.
type documentFlag struct {
	field protoreflect.Name
	file  string
}

func (f *documentFlag) register(flags *pflag.FlagSet, field protoreflect.Name, usage string) {
	f.field = field
	flags.StringVar(&f.file, flagNameOf(string(field)), "", usage)
}

func (f *documentFlag) readInto(s *session, req proto.Message) error {
	if f.file == "" {
		return nil
	}
	doc, err := s.openDocument(f.file)
	if err != nil {
		return err
	}
	return doc.decodeField(doc.root, req.ProtoReflect(), fieldNamed(req, f.field))
}

// apiEnum is one of the API's enums.
type apiEnum interface {
	~int32
	protoreflect.Enum
}

// enumFlag is a flag that takes one of an enum's words.
type enumFlag[E apiEnum] struct{ value *E }

func (f enumFlag[E]) String() string { return enumWord(*f.value) }
func (enumFlag[E]) Type() string     { return "word" }

func (f enumFlag[E]) Set(text string) error {
	enum := (*f.value).Descriptor()
	number, ok := parseEnum(enum, text)
	if !ok {
		return errors.New("use one of " + listEnumWords(enum))
	}
	*f.value = E(number)
	return nil
}

// enumListFlag is a flag that takes several of an enum's words, with commas between them or by being repeated.
type enumListFlag[E apiEnum] struct{ values *[]E }

func (enumListFlag[E]) Type() string { return "words" }

func (f enumListFlag[E]) String() string {
	var words []string
	for _, value := range *f.values {
		words = append(words, enumWord(value))
	}
	return strings.Join(words, ",")
}

func (f enumListFlag[E]) Set(text string) error {
	for word := range strings.SplitSeq(text, ",") {
		var value E
		if err := (enumFlag[E]{&value}).Set(strings.TrimSpace(word)); err != nil {
			return err
		}
		*f.values = append(*f.values, value)
	}
	return nil
}
