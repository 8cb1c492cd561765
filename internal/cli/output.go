package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/fatih/color"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// format is how a response is printed. The zero value is for people.
type format string

const (
	asJSON format = "json"
	asYAML format = "yaml"
)

func (f *format) String() string { return string(*f) }
func (*format) Type() string     { return "format" }

func (f *format) Set(text string) error {
	switch *f = format(text); *f {
	case asJSON, asYAML:
	case "table":
		*f = ""
	default:
		return errors.New("use json, yaml or table")
	}
	return nil
}

// print prints a response in the chosen format, or else calls forPeople.
func (s *session) print(resp proto.Message, forPeople func()) error {
	if s.format == "" {
		forPeople()
		return nil
	}
	text, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(resp)
	if err != nil {
		return err
	}
	if s.format == asYAML {
		s.printf("---\n")
		return s.printYAML(text)
	}
	var indented bytes.Buffer
	err = json.Indent(&indented, text, "", "  ")
	s.printf("%s\n", &indented)
	return err
}

// printYAML keeps the order of the JSON text, and the digits of its numbers.
func (s *session) printYAML(text []byte) error {
	var root yaml.Node
	if err := yaml.Unmarshal(text, &root); err != nil {
		return err
	}
	var unfold func(*yaml.Node)
	unfold = func(node *yaml.Node) {
		// The encoder quotes what YAML 1.2 would misread, and Helm reads 1.1.
		if node.Tag != "!!str" || !misread.MatchString(node.Value) {
			node.Style = 0
		}
		for _, inner := range node.Content {
			unfold(inner)
		}
	}
	unfold(&root)
	encoder := yaml.NewEncoder(s.out)
	encoder.SetIndent(2)
	return errors.Join(encoder.Encode(&root), encoder.Close())
}

var misread = regexp.MustCompile(`^(?i:y|n|yes|no|on|off)$`)

func (s *session) printf(layout string, args ...any) { _, _ = fmt.Fprintf(s.out, layout, args...) }
func (s *session) logf(layout string, args ...any)   { _, _ = fmt.Fprintf(s.log, layout, args...) }

func (s *session) warn(warnings []string) {
	for _, warning := range warnings {
		s.logf("%s %s\n", s.paintLog(color.FgYellow, "warning:"), plain(warning))
	}
}

// paintLog colours text if the log goes to a terminal. Results are coloured if they do.
func (s *session) paintLog(shade color.Attribute, text string) string {
	paint := color.New(shade)
	if paint.DisableColor(); s.terminalWidth() > 0 && os.Getenv("NO_COLOR") == "" {
		paint.EnableColor()
	}
	return paint.Sprint(text)
}

// plain keeps a chart's or a cluster's text from steering the terminal.
func plain(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

func oneLine(text string) string { return strings.Join(strings.Fields(plain(text)), " ") }

// table prints a row for each item, under the headings.
func table[T any](s *session, headings string, items []T, row func(T) []string) {
	writer := tabwriter.NewWriter(s.out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(writer, strings.ReplaceAll(headings, " ", "\t"))
	for _, item := range items {
		cells := row(item)
		for i, cell := range cells {
			cells[i] = cmp.Or(oneLine(cell), "-")
		}
		_, _ = fmt.Fprintln(writer, strings.Join(cells, "\t"))
	}
	_ = writer.Flush()
}

// word returns an enum's value without its prefix, as "pending-install".
func word(value protoreflect.Enum) string {
	known := value.Descriptor().Values().ByNumber(value.Number())
	if known == nil || value.Number() == 0 {
		return ""
	}
	return wordOf(known)
}

func wordOf(value protoreflect.EnumValueDescriptor) string {
	enum, _ := value.Parent().(protoreflect.EnumDescriptor)
	prefix := strings.TrimSuffix(string(enum.Values().Get(0).Name()), "UNSPECIFIED")
	return strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(string(value.Name()), prefix), "_", "-"))
}

func when(at *timestamppb.Timestamp) string {
	if at == nil {
		return ""
	}
	return at.AsTime().Local().Format(time.DateTime)
}

func chartOf(instance *kdumgrv1.Instance) string {
	return strings.Trim(instance.GetChartName()+"-"+instance.GetChartVersion(), "-")
}

func (s *session) printInstance(instance *kdumgrv1.Instance) {
	s.printf("%s in %s on %s: %s", color.New(color.Bold).Sprint(instance.GetName()), instance.GetNamespace(), instance.GetClusterId(), word(instance.GetState()))
	if instance.GetRevision() > 0 {
		s.printf(", revision %d, %s", instance.GetRevision(), plain(chartOf(instance)))
	}
	s.printf("\n")
}

func (s *session) printChanges(changes []*kdumgrv1.Change) {
	counts := map[string]int{}
	for _, change := range changes {
		action := word(change.GetAction())
		if counts[action]++; change.GetRecreate() {
			action = "recreate"
		}
		s.printf("%s\n", color.New(color.Bold).Sprintf("%s %s %s", action, change.GetKind(), strings.TrimPrefix(change.GetNamespace()+"/"+change.GetName(), "/")))
		for i, line := range strings.Split(strings.TrimSuffix(plain(change.GetDiff()), "\n"), "\n") {
			shade, marked := map[byte]color.Attribute{'+': color.FgGreen, '-': color.FgRed, '@': color.FgCyan}[(line + " ")[0]]
			switch {
			case i < 2:
				// The diff's own header says less than the line above.
			case marked:
				s.printf("%s\n", color.New(shade).Sprint(line))
			default:
				s.printf("%s\n", line)
			}
		}
		s.printf("\n")
	}
	s.printf("%d to create, %d to update, %d to delete\n", counts["create"], counts["update"], counts["delete"])
}
