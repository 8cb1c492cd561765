package helmcli

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gosuri/uitable"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"
	"sigs.k8s.io/yaml"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// outputFormat is the value of --output.
type outputFormat string

const (
	formatTable outputFormat = "table"
	formatJSON  outputFormat = "json"
	formatYAML  outputFormat = "yaml"
)

func (f *outputFormat) String() string { return string(*f) }

func (*outputFormat) Type() string { return "format" }

func (f *outputFormat) Set(text string) error {
	if !slices.Contains([]outputFormat{formatTable, formatJSON, formatYAML}, outputFormat(text)) {
		return errors.New("invalid format type")
	}
	*f = outputFormat(text)
	return nil
}

func (f *outputFormat) addFlag(cmd *cobra.Command) {
	*f = formatTable
	cmd.Flags().VarP(f, "output", "o", "print as table, json or yaml")
}

func (s *session) printf(format string, args ...any) error {
	_, err := fmt.Fprintf(s.stdout, format, args...)
	return err
}

// printAs prints a value as JSON or YAML, or else prints the result of asTable.
func printAs[T any](s *session, format outputFormat, value T, asTable func() string) error {
	switch format {
	case formatJSON:
		return json.NewEncoder(s.stdout).Encode(value)
	case formatYAML:
		text, err := yaml.Marshal(value)
		if err != nil {
			return err
		}
		return s.printf("%s", text)
	default:
		return s.printf("%s", asTable())
	}
}

// table lays out rows as Helm does. A cell that is wider than maxWidth is cut, unless that is 0.
func table(maxWidth uint, rows [][]string) string {
	laidOut := uitable.New()
	laidOut.MaxColWidth = maxWidth
	for _, row := range rows {
		cells := make([]any, len(row))
		for i, cell := range row {
			cells[i] = cell
		}
		laidOut.AddRow(cells...)
	}
	return laidOut.String() + "\n"
}

// helmTime is a time that is encoded as in Helm's releases, where "never" is the empty text.
type helmTime struct{ time.Time }

func helmTimeOf(t *timestamppb.Timestamp) helmTime {
	if t == nil {
		return helmTime{}
	}
	return helmTime{t.AsTime().Local()}
}

func (t helmTime) MarshalJSON() ([]byte, error) {
	if t.IsZero() {
		return []byte(`""`), nil
	}
	return t.Time.MarshalJSON()
}

// statusOf returns Helm's word for a revision's state, such as "pending-install".
func statusOf(instance *kdumgrv1.Instance) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(instance.GetState().String(), "INSTANCE_STATE_")), "_", "-")
}

func chartOf(instance *kdumgrv1.Instance) string {
	return instance.GetChartName() + "-" + instance.GetChartVersion()
}
