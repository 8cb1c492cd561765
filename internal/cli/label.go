package cli

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

func (s *session) clusterLabelCommand() *cobra.Command {
	const short = "Set some of a cluster's labels, or remove one with KEY-; the cluster may be offline"
	cmd := s.newCommand("label ID KEY=VALUE...", short, cobra.MinimumNArgs(2), func(args []string) error {
		req := &kdumgrv1.LabelClusterRequest{ClusterId: args[0], Labels: map[string]string{}}
		for _, arg := range args[1:] {
			if key, value, found := strings.Cut(arg, "="); found {
				req.Labels[key] = value
			} else if key, found := strings.CutSuffix(arg, "-"); found {
				req.Remove = append(req.Remove, key)
			} else {
				return fmt.Errorf("%q is not a label: write KEY=VALUE to set a label, or KEY- to remove one", arg)
			}
		}
		return call(s, req, s.LabelCluster, func(resp *kdumgrv1.LabelClusterResponse) { s.printCluster(resp.GetCluster()) })
	})
	cmd.ValidArgsFunction = s.completeFrom(s.clusterIDs)
	return cmd
}

// selectorFlag takes a label selector. It sends a list of KEY=VALUE as labels instead, because a cluster's label may have a value
// that a selector cannot express, such as one with a space.
type selectorFlag struct {
	selector *string
	labels   pflag.Value
}

func newSelectorFlag(selector *string, labels *map[string]string) selectorFlag {
	var flags pflag.FlagSet
	flags.StringToStringVar(labels, "labels", nil, "")
	return selectorFlag{selector, flags.Lookup("labels").Value}
}

// selectorTerm matches the terms that would be misread as a part of a label's key or value: !key, key!=value, key==value,
// key in (…), and a key alone at the start. In "city=Oslo,Norway", the comma belongs to the value.
var selectorTerm = regexp.MustCompile(`(^|,)\s*(!|[\w./-]+\s*(!=|==|\s(not)?in\s*\())|^[^=]*,`)

func (f selectorFlag) Set(text string) error {
	if !selectorTerm.MatchString(text) && f.labels.Set(text) == nil {
		return nil
	}
	if *f.selector != "" {
		*f.selector += ","
	}
	*f.selector += text
	return nil
}

func (f selectorFlag) String() string { return *f.selector }
func (selectorFlag) Type() string     { return "selector" }
