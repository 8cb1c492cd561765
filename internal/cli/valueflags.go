package cli

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/reflect/protoreflect"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// valueFlags are Helm's flags for values, and two more for sensitive values.
type valueFlags struct {
	files, setJSON, set, setString, setFile, setLiteral []string
	sensitiveFiles, setSensitive                        []string
}

func (f *valueFlags) register(flags *pflag.FlagSet) {
	flags.StringSliceVarP(&f.files, "values", "f", nil, "a YAML `file` or URL with values, or - for the standard input")
	flags.StringArrayVar(&f.setJSON, "set-json", nil, "set a value from JSON: `key=json`")
	flags.StringArrayVar(&f.set, "set", nil, "set a value: `key=value`, with commas between several")
	flags.StringArrayVar(&f.setString, "set-string", nil, "set a string value: `key=text`")
	flags.StringArrayVar(&f.setFile, "set-file", nil, "set a value to a file's content: `key=path`")
	flags.StringArrayVar(&f.setLiteral, "set-literal", nil, "set a string value, with no parsing of commas or backslashes: `key=text`")
	flags.StringSliceVar(&f.sensitiveFiles, "sensitive-values", nil,
		"a `file` as for --values, but applied after the other values, and masked in all that kdumgr returns")
	flags.StringArrayVar(&f.setSensitive, "set-sensitive", nil,
		"`key=text` as for --set-literal, but applied last, and masked in all that kdumgr returns")
}

// read returns the layers in Helm's order of precedence, whatever the order of the flags on the command line.
func (f *valueFlags) read(s *session) ([]*kdumgrv1.ValuesLayer, error) {
	setFileAsJSON, err := f.readSetFiles(s)
	if err != nil {
		return nil, err
	}
	var layers []*kdumgrv1.ValuesLayer
	for _, flag := range []struct {
		name      string
		arguments []string
		field     protoreflect.Name
		sensitive bool
	}{
		{"--values", f.files, "yaml", false},
		{"--set-json", f.setJSON, "set_json", false},
		{"--set", f.set, "set", false},
		{"--set-string", f.setString, "set_string", false},
		{"--set-file", setFileAsJSON, "set_json", false},
		{"--set-literal", f.setLiteral, "set_literal", false},
		{"--sensitive-values", f.sensitiveFiles, "yaml", true},
		{"--set-sensitive", f.setSensitive, "set_literal", true},
	} {
		for _, argument := range flag.arguments {
			field, content, origin := flag.field, argument, flag.name
			switch {
			case field == "yaml" && isURL(argument):
				// The server downloads the file. The origin stays the flag, because the URL may contain a password.
				field = "url"
			case field == "yaml":
				origin = describeFile(argument)
				content, err = s.readText(argument)
				if err != nil {
					return nil, err
				}
			}
			layer := &kdumgrv1.ValuesLayer{Sensitive: flag.sensitive}
			setField(layer, field, protoreflect.ValueOfString(content))
			s.translator.origins[fmt.Sprintf("values[%d].%s", len(layers), field)] = origin
			layers = append(layers, layer)
		}
	}
	return layers, nil
}

// readSetFiles converts each key=path of --set-file to a key=json with the file's content, since the server cannot read the file.
func (f *valueFlags) readSetFiles(s *session) ([]string, error) {
	var pairs []string
	for _, argument := range f.setFile {
		for pair := range strings.SplitSeq(argument, ",") {
			key, path, found := strings.Cut(pair, "=")
			if !found {
				return nil, fmt.Errorf("--set-file: %q is not key=path", pair)
			}
			text, err := s.readText(path)
			if err != nil {
				return nil, err
			}
			quoted, err := json.Marshal(text)
			if err != nil {
				return nil, err
			}
			pairs = append(pairs, key+"="+string(quoted))
		}
	}
	return pairs, nil
}
