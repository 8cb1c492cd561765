package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// chartFlags are Helm's, for finding a chart.
type chartFlags struct {
	chart   kdumgrv1.Chart
	keyring string
	credentialFlags
}

type credentialFlags struct {
	credentials           kdumgrv1.Credentials
	caFile, certFile, key string
	passwordFromInput     bool
}

func (f *credentialFlags) add(flags *pflag.FlagSet) {
	c := &f.credentials
	flags.StringVar(&c.Username, "username", "", "the repository's `user`")
	flags.StringVar(&c.Password, "password", "", "that user's `password`")
	flags.BoolVar(&f.passwordFromInput, "password-stdin", false, "read the password from the standard input")
	flags.StringVar(&c.Token, "repo-token", "", "a bearer `token` for the repository")
	flags.StringVar(&f.caFile, "ca-file", "", "trust the repository's certificate by this `file`")
	flags.StringVar(&f.certFile, "cert-file", "", "the `file` of a client certificate for the repository")
	flags.StringVar(&f.key, "key-file", "", "the `file` of that certificate's key")
	flags.BoolVar(&c.PassCredentials, "pass-credentials", false, "send the credentials to the other hosts that the repository names")
	flags.BoolVar(&c.PlainHttp, "plain-http", false, "speak HTTP to a registry")
	flags.BoolVar(&c.InsecureSkipTlsVerify, "insecure-skip-tls-verify", false, "do not check the repository's certificate")
}

// read returns nil if none is given, so that a repository's own count.
func (f *credentialFlags) read(s *session) (_ *kdumgrv1.Credentials, err error) {
	c := &f.credentials
	files := map[*string]string{&c.Ca: f.caFile, &c.Cert: f.certFile, &c.Key: f.key}
	if f.passwordFromInput {
		files[&c.Password] = "-"
	}
	for into, name := range files {
		if name == "" {
			continue
		}
		if *into, err = s.readText(name); err != nil {
			return nil, err
		}
		*into = strings.TrimRight(*into, "\r\n")
	}
	if proto.Size(c) == 0 {
		return nil, nil
	}
	return c, nil
}

func newChartFlags(cmd *cobra.Command) *chartFlags {
	f, flags := &chartFlags{}, cmd.Flags()
	f.add(flags)
	flags.StringVar(&f.chart.Version, "version", "", "the chart's `version`, or a range")
	flags.BoolVar(&f.chart.Devel, "devel", false, "take prereleases too")
	flags.StringVar(&f.chart.RepositoryUrl, "repo", "", "the `URL` of the chart's repository")
	flags.BoolVar(&f.chart.Verify, "verify", false, "check the chart's provenance")
	flags.StringVar(&f.keyring, "keyring", "", "the `file` of public keys for --verify")
	flags.BoolVar(&f.chart.DependencyUpdate, "dependency-update", false, "fetch the missing dependencies")
	return f
}

// read returns the chart that the arguments name, or nil if there are none.
func (f *chartFlags) read(s *session, args []string) (_ *kdumgrv1.Chart, err error) {
	if len(args) == 0 {
		if proto.Size(&f.chart) > 0 {
			return nil, errors.New("--version, --repo and their like need the chart to be named")
		}
		return nil, nil
	}
	if f.keyring != "" {
		f.chart.Keyring, err = os.ReadFile(f.keyring)
	}
	if err == nil {
		f.chart.Credentials, err = f.credentialFlags.read(s)
	}
	if err == nil {
		err = s.locate(&f.chart, "", args[0])
	}
	return &f.chart, err
}

// valueFlags are Helm's, and two for secrets.
type valueFlags struct{ files, json, set, text, fromFile, literal, secretFiles, secrets []string }

func newValueFlags(cmd *cobra.Command) *valueFlags {
	f, flags := &valueFlags{}, cmd.Flags()
	flags.StringSliceVarP(&f.files, "values", "f", nil, "a `file` or URL of values; - is the standard input")
	flags.StringArrayVar(&f.json, "set-json", nil, "set `key=json`")
	flags.StringArrayVar(&f.set, "set", nil, "set `key=value`, several with commas between")
	flags.StringArrayVar(&f.text, "set-string", nil, "set `key=text`")
	flags.StringArrayVar(&f.fromFile, "set-file", nil, "set a key to a file's text: `key=path`")
	flags.StringArrayVar(&f.literal, "set-literal", nil, "set `key=text`, which is not parsed")
	flags.StringSliceVar(&f.secretFiles, "sensitive-values", nil, "as --values, but last, and masked in all that is read back")
	flags.StringArrayVar(&f.secrets, "set-sensitive", nil, "as --set-literal, but last, and masked in all that is read back")
	return f
}

// read returns the layers in Helm's order, whatever that of the flags.
func (f *valueFlags) read(s *session) (layers []*kdumgrv1.ValuesLayer, err error) {
	add := func(texts []string, field protoreflect.Name, sensitive bool) {
		for _, text := range texts {
			layer, unread := &kdumgrv1.ValuesLayer{}, error(nil)
			place := fmt.Sprintf("values[%d].%s", len(layers), field)
			if field == "yaml" {
				layer, unread = s.valuesFrom(text)
				s.origins[place] = text
			} else {
				s.origins[place] = "--" + strings.ReplaceAll(string(field), "_", "-")
				setField(layer, field, protoreflect.ValueOfString(text))
			}
			layer.Sensitive, layers, err = sensitive, append(layers, layer), cmp.Or(err, unread)
		}
	}
	contents, err := f.fileContents(s)
	add(f.files, "yaml", false)
	add(f.json, "set_json", false)
	add(f.set, "set", false)
	add(f.text, "set_string", false)
	add(contents, "set_json", false)
	add(f.literal, "set_literal", false)
	add(f.secretFiles, "yaml", true)
	add(f.secrets, "set_literal", true)
	return layers, err
}

// fileContents returns each pair of --set-file as one of --set-json.
func (f *valueFlags) fileContents(s *session) (pairs []string, err error) {
	for _, flag := range f.fromFile {
		for pair := range strings.SplitSeq(flag, ",") {
			key, name, found := strings.Cut(pair, "=")
			if !found {
				return nil, fmt.Errorf("--set-file: %q is not key=path", pair)
			}
			text, err := s.readText(name)
			if err != nil {
				return nil, err
			}
			quoted, _ := json.Marshal(text)
			pairs = append(pairs, key+"="+string(quoted))
		}
	}
	return pairs, nil
}

// optionFlags have Helm's names, with kdumgr's defaults.
type optionFlags struct {
	flags                                         *pflag.FlagSet
	options                                       kdumgrv1.Options
	timeout, stuckAfter                           time.Duration
	wait, atomic, createNamespace, skipCRDs, crds bool
	history, expected                             int32
}

func newOptionFlags(cmd *cobra.Command) *optionFlags {
	f := &optionFlags{flags: cmd.Flags()}
	flags, o := f.flags, &f.options
	flags.DurationVar(&f.timeout, "timeout", 5*time.Minute, "the time for the whole operation; an undo gets as long again")
	flags.DurationVar(&f.stuckAfter, "stuck-after", 2*time.Minute, "fail once a pod is held so long by its image, scheduling or a quota; 0 for never")
	flags.BoolVar(&f.wait, "wait", true, "wait until the objects are ready, or gone")
	flags.BoolVar(&f.atomic, "atomic", true, "undo the change if it fails")
	flags.BoolVar(&o.SkipHooks, "no-hooks", false, "run no hook")
	flags.StringVar(&o.Description, "description", "", "the revision's `description`")
	flags.Int32Var(&f.history, "history-max", 10, "how many revisions to keep; 0 for all")
	flags.BoolVar(&o.ForceUnlock, "force-unlock", false, "go on although another tool has left a revision pending")
	flags.BoolVar(&o.TakeOwnership, "take-ownership", false, "take over objects that exist")
	flags.BoolVar(&o.RecreateImmutable, "recreate-immutable", false, "delete and create an object whose immutable field changes")
	flags.Int32Var(&f.expected, "expected-revision", 0, "refuse the change unless this is the newest `revision`")
	f.createNamespace = true
	return f
}

// rendering adds the flags of a change that renders a chart.
func (f *optionFlags) rendering() *optionFlags {
	f.flags.BoolVar(&f.createNamespace, "create-namespace", true, "create the namespace if it is absent")
	f.flags.Bool("wait-for-jobs", true, "as in Helm; --wait always does")
	f.flags.BoolVar(&f.skipCRDs, "skip-crds", false, "leave the chart's CRDs out")
	f.flags.BoolVar(&f.crds, "upgrade-crds", false, "update the CRDs that differ from the chart's")
	f.flags.BoolVar(&f.options.SubchartNotes, "render-subchart-notes", false, "include the subcharts' notes")
	f.flags.BoolVar(&f.options.Strict, "strict", false, "make an unknown field in an object an error")
	return f
}

func (f *optionFlags) read() *kdumgrv1.Options {
	o := &f.options
	o.Timeout, o.StuckAfter, o.MaxHistory = durationpb.New(f.timeout), durationpb.New(f.stuckAfter), &f.history
	o.SkipWait, o.KeepOnFailure, o.SkipCreateNamespace = !f.wait, !f.atomic, !f.createNamespace
	if f.skipCRDs {
		o.Crds = kdumgrv1.CRDPolicy_CRD_POLICY_SKIP
	} else if f.crds {
		o.Crds = kdumgrv1.CRDPolicy_CRD_POLICY_UPGRADE
	}
	return o
}

// fileFlag is a flag that names a YAML file, which has one field of a request.
type fileFlag struct {
	field protoreflect.Name
	name  string
}

func newFileFlag(cmd *cobra.Command, field protoreflect.Name, usage string) *fileFlag {
	f := &fileFlag{field: field}
	cmd.Flags().StringVar(&f.name, strings.ReplaceAll(string(field), "_", "-"), "", usage)
	return f
}

func newPostRenderFlag(cmd *cobra.Command) *fileFlag {
	return newFileFlag(cmd, "post_render", "a `file` with labels, patches and images for Kustomize")
}

func (f *fileFlag) read(s *session, into proto.Message) error {
	if f.name == "" {
		return nil
	}
	return s.readDocument(f.name, into, f.field)
}

// enumFlag takes an enum's words.
type enumFlag[E interface {
	~int32
	protoreflect.Enum
}] struct{ into *E }

func (f enumFlag[E]) String() string { return word(*f.into) }
func (enumFlag[E]) Type() string     { return "word" }

func (f enumFlag[E]) Set(text string) error {
	value, words := enumValue((*f.into).Descriptor(), text)
	if value == nil {
		return errors.New("use one of " + words)
	}
	*f.into = E(value.Number())
	return nil
}

// without hides the flags that a command has no use for.
func (f *optionFlags) without(names ...string) *optionFlags {
	for _, name := range names {
		_ = f.flags.MarkHidden(name)
	}
	return f
}
