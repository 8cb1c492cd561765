package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/fatih/color"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// outputFormat is the value of --output.
type outputFormat string

const (
	formatText outputFormat = ""
	formatJSON outputFormat = "json"
	formatYAML outputFormat = "yaml"
)

func (f *outputFormat) String() string { return string(*f) }
func (*outputFormat) Type() string     { return "format" }

func (f *outputFormat) Set(text string) error {
	switch format := outputFormat(text); format {
	case formatJSON, formatYAML:
		*f = format
	case "table":
		*f = formatText
	default:
		return errors.New("use json, yaml or table")
	}
	return nil
}

// print makes a response the command's result if --output asks for JSON or YAML, and otherwise calls printText. The result is
// printed when the command ends, so that a failure can go into the same document.
func (s *session) print(resp proto.Message, printText func()) (err error) {
	if s.format == formatText {
		printText()
		return nil
	}
	s.result, err = toJSON(resp)
	return err
}

// printStreamed is print for one of a stream's responses, each of which is a document of its own.
func (s *session) printStreamed(resp proto.Message, printText func()) error {
	if s.format == formatText {
		printText()
		return nil
	}
	document, err := toJSON(resp)
	if err != nil {
		return err
	}
	return s.printDocument(document)
}

// jsonObject is the text of a JSON object. It is nil for no object.
type jsonObject = json.RawMessage

func toJSON(message proto.Message) (jsonObject, error) {
	return protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
}

// withKey returns an object with one more key, after those that it has.
func withKey(object jsonObject, key string, value json.RawMessage) jsonObject {
	members := bytes.TrimSpace(bytes.TrimSuffix(bytes.TrimPrefix(bytes.TrimSpace(object), []byte("{")), []byte("}")))
	if len(members) == 0 {
		return fmt.Appendf(nil, "{%q:%s}", key, value)
	}
	return fmt.Appendf(nil, "{%s,%q:%s}", members, key, value)
}

func (s *session) printDocument(document jsonObject) error {
	if s.format == formatYAML {
		s.printf("---\n")
		return s.printAsYAML(document)
	}
	var indented bytes.Buffer
	if err := json.Indent(&indented, document, "", "  "); err != nil {
		return err
	}
	s.printf("%s\n", &indented)
	return nil
}

// printAsYAML prints JSON as block-style YAML. It keeps the order of the keys and every digit of the numbers.
func (s *session) printAsYAML(jsonText []byte) error {
	var root yaml.Node
	if err := yaml.Unmarshal(notLiteralInYAML.ReplaceAllFunc(jsonText, escapeRune), &root); err != nil {
		return err
	}
	useBlockStyle(&root)
	encoder := yaml.NewEncoder(s.stdout)
	encoder.SetIndent(2)
	return errors.Join(encoder.Encode(&root), encoder.Close())
}

// notLiteralInYAML matches the characters that a JSON string may contain as they are, and that YAML refuses or takes for a line break.
var notLiteralInYAML = regexp.MustCompile(`[\x{7f}-\x{9f}\x{2028}\x{2029}\x{fffe}\x{ffff}]`)

func escapeRune(encoded []byte) []byte { return fmt.Appendf(nil, `\u%04x`, bytes.Runes(encoded)[0]) }

// yaml11Boolean matches the words that are strings in YAML 1.2, but booleans in the YAML 1.1 that Helm reads.
var yaml11Boolean = regexp.MustCompile(`^(?i:y|n|yes|no|on|off)$`)

// useBlockStyle drops JSON's brackets and quotes. The encoder puts back only the quotes that YAML 1.2 needs.
func useBlockStyle(node *yaml.Node) {
	needsQuotes := node.Tag == "!!str" && yaml11Boolean.MatchString(node.Value)
	if !needsQuotes {
		node.Style = 0
	}
	for _, child := range node.Content {
		useBlockStyle(child)
	}
}

// printf writes a result to the standard output.
func (s *session) printf(format string, args ...any) { _, _ = fmt.Fprintf(s.stdout, format, args...) }

// logf writes progress or a warning to the standard error.
func (s *session) logf(format string, args ...any) { _, _ = fmt.Fprintf(s.stderr, format, args...) }

func (s *session) warn(warning string) {
	s.logf("%s %s\n", s.yellowOnStderr("warning:"), sanitize(warning))
}

// printWarnings prints the server's warnings in the command line's words.
func (s *session) printWarnings(t translator, warnings []string) {
	for _, warning := range warnings {
		s.warn(t.warningText(warning))
	}
}

// yellowOnStderr colours text if the standard error is a terminal. Package color looks only at the standard output.
func (s *session) yellowOnStderr(text string) string {
	if s.terminalWidth() == 0 || os.Getenv("NO_COLOR") != "" {
		return text
	}
	yellow := color.New(color.FgYellow)
	yellow.EnableColor()
	return yellow.Sprint(text)
}

func bold(text string) string { return color.New(color.Bold).Sprint(text) }

// sanitize replaces control characters, so that text from a chart or a cluster cannot send escape sequences to the terminal.
func sanitize(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// oneLine sanitizes text, and replaces each run of white space with one space.
func oneLine(text string) string { return strings.Join(strings.Fields(sanitize(text)), " ") }

// localTime returns "" for a time that is not set.
func localTime(timestamp *timestamppb.Timestamp) string {
	if timestamp == nil {
		return ""
	}
	return timestamp.AsTime().Local().Format(time.DateTime)
}

func namespacedName(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return namespace + "/" + name
}
