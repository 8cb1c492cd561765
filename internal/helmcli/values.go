package helmcli

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"github.com/kdumgr/kdumgr/internal/client"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// valueFlags are Helm's flags that give values.
type valueFlags struct {
	files, setJSON, set, setString, setFile, setLiteral []string
}

func (f *valueFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringSliceVarP(&f.files, "values", "f", nil, "a YAML file with values, its URL, or - for the standard input")
	flags.StringArrayVar(&f.set, "set", nil, "set values: key1=value1,key2=value2")
	flags.StringArrayVar(&f.setString, "set-string", nil, "like --set, but every value is text")
	flags.StringArrayVar(&f.setFile, "set-file", nil, "set values to the text of files: key1=path1,key2=path2")
	flags.StringArrayVar(&f.setJSON, "set-json", nil, "like --set, but every value is JSON")
	flags.StringArrayVar(&f.setLiteral, "set-literal", nil, "set one value to the text after the first =")
}

// valueLayers returns the layers in Helm's order, which goes by the kind of flag and not by the order on the command line.
func (s *session) valueLayers(f valueFlags) (layers []*kdumgrv1.ValuesLayer, _ error) {
	for _, name := range f.files {
		if strings.HasPrefix(name, "https://") || strings.HasPrefix(name, "http://") {
			layers = append(layers, &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_Url{Url: name}})
			continue
		}
		text, err := s.readText(name)
		if err != nil {
			return nil, err
		}
		layers = append(layers, &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_Yaml{Yaml: text}})
	}
	for _, text := range f.setJSON {
		layers = append(layers, &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetJson{SetJson: text}})
	}
	for _, text := range f.set {
		layers = append(layers, &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_Set{Set: text}})
	}
	for _, text := range f.setString {
		layers = append(layers, &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetString{SetString: text}})
	}
	for _, text := range f.setFile {
		inlined, err := s.inlineFiles(text)
		if err != nil {
			return nil, fmt.Errorf("failed parsing --set-file data: %w", err)
		}
		layers = append(layers, &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetString{SetString: inlined}})
	}
	for _, text := range f.setLiteral {
		layers = append(layers, &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetLiteral{SetLiteral: text}})
	}
	return layers, nil
}

var (
	// keyAndPath matches the first item of --set-file. A backslash escapes the next character.
	keyAndPath = regexp.MustCompile(`(?s)^((?:[^=,\\]|\\.)+)=((?:[^,\\]|\\.)*)(?:,|$)`)
	escaped    = regexp.MustCompile(`(?s)\\(.)`)
	// escapeValue keeps the parser of --set from splitting a value, or from taking it for a list.
	escapeValue = strings.NewReplacer(`\`, `\\`, `,`, `\,`, `{`, `\{`)
)

// inlineFiles turns the text of --set-file into that of --set-string. Each value has exactly its file's bytes.
func (s *session) inlineFiles(text string) (string, error) {
	var items []string
	for text != "" {
		item := keyAndPath.FindStringSubmatch(text)
		if item == nil {
			return "", fmt.Errorf("%q is not key=path", text)
		}
		name := escaped.ReplaceAllString(item[2], "$1")
		content, err := s.readFileOrStdin(name)
		if err != nil {
			return "", err
		}
		if !utf8.Valid(content) {
			return "", fmt.Errorf("%s is not UTF-8 text, and a release stores only such text: encode the file, for example in base64", name)
		}
		items, text = append(items, item[1]+"="+escapeValue.Replace(string(content))), text[len(item[0]):]
	}
	return strings.Join(items, ","), nil
}

func (s *session) readText(name string) (string, error) {
	content, err := s.readFileOrStdin(name)
	if err != nil {
		return "", err
	}
	return client.DecodeText(name, content)
}

func (s *session) readFileOrStdin(name string) ([]byte, error) {
	if strings.TrimSpace(name) == "-" {
		return io.ReadAll(s.stdin)
	}
	return os.ReadFile(name)
}
