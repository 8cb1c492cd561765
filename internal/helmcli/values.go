package helmcli

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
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
	for _, text := range slices.Concat(f.setJSON, f.set, f.setString, f.setLiteral) {
		if key, _, _ := strings.Cut(text, "="); !utf8.ValidString(text) {
			return nil, fmt.Errorf("the flag that sets %q is not UTF-8 text, and a release stores only such text", key)
		}
	}
	add := func(helmsWords string, layer *kdumgrv1.ValuesLayer) {
		layers, s.wordsByLayer = append(layers, layer), append(s.wordsByLayer, helmsWords)
	}
	for _, name := range f.files {
		if strings.HasPrefix(name, "https://") || strings.HasPrefix(name, "http://") {
			// The URL may contain a password, so the words leave it out.
			add("--values", &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_Url{Url: name}})
			continue
		}
		text, err := s.readText(name)
		if err != nil {
			return nil, err
		}
		add("failed to parse "+name, &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_Yaml{Yaml: text}})
	}
	for _, text := range f.setJSON {
		add("failed parsing --set-json data", &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetJson{SetJson: text}})
	}
	for _, text := range f.set {
		add("failed parsing --set data", &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_Set{Set: text}})
	}
	for _, text := range f.setString {
		add("failed parsing --set-string data", &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetString{SetString: text}})
	}
	for _, text := range f.setFile {
		const words = "failed parsing --set-file data"
		inlined, err := s.inlineFiles(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", words, err)
		}
		add(words, &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetString{SetString: inlined}})
	}
	for _, text := range f.setLiteral {
		add("failed parsing --set-literal data", &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetLiteral{SetLiteral: text}})
	}
	return layers, nil
}

var layerField = regexp.MustCompile(`values\[(\d+)\]\.(?:yaml|url|set\w*)\b`)

// nameLayers replaces the API's name of a values layer, such as values[1].yaml, with words that name its file or its flag.
func (s *session) nameLayers(message string) string {
	return layerField.ReplaceAllStringFunc(message, func(field string) string {
		i, err := strconv.Atoi(layerField.FindStringSubmatch(field)[1])
		if err != nil || i >= len(s.wordsByLayer) {
			return field
		}
		return s.wordsByLayer[i]
	})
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
	content, err := os.ReadFile(name)
	if scheme, _, isURL := strings.Cut(name, "://"); err != nil && isURL {
		return nil, fmt.Errorf("a %s:// URL is not supported here by kdumgr-helm: fetch the file first, and give its path", scheme)
	}
	return content, err
}
