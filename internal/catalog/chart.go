package catalog

import (
	"cmp"
	"context"
	"path"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Chart is an archive that holds a chart.
type Chart struct {
	Archive []byte
	// Reference is what a generated name starts with.
	Reference string

	summary connector.ChartSummary
	field   string
}

// CheckInstallable refuses a chart that can only be read.
func (c Chart) CheckInstallable() error { return kdu.InField(c.field, c.summary.CheckInstallable()) }

// found is an archive, and what is known of the place that it came from.
type found struct {
	archive   []byte
	reference string
	// picked is whether it was chosen by its version, which then needs no check.
	picked bool
	// home has the credentials that its dependencies may borrow.
	home remote.Address
	// storePath is its directory, if it is one in the file store.
	storePath string
	// fileName is what its provenance must call it, if that is known.
	fileName   string
	provenance func(context.Context) ([]byte, error)
}

// Chart gets the chart that a request names, verifies it and completes it as the request asks.
func (v *View) Chart(ctx context.Context, spec *kdumgrv1.Chart) (Chart, error) {
	field, err := checkSpec(spec)
	if err != nil {
		return Chart{}, err
	}
	chart, err := v.chart(ctx, spec)
	chart.field = field
	return chart, kdu.InField(field, err)
}

// checkSpec returns the field that is the chart's source.
func checkSpec(spec *kdumgrv1.Chart) (field string, err error) {
	message := spec.ProtoReflect()
	source := message.WhichOneof(message.Descriptor().Oneofs().ByName("source"))
	switch field = "chart.files"; {
	case spec == nil:
		return "", kdu.FieldErrorf(kdu.InvalidArgument, "chart", "is required")
	case (source == nil) == (len(spec.GetFiles()) == 0):
		return "", kdu.FieldErrorf(kdu.InvalidArgument, "chart", "needs exactly one of ref, archive, digest, store_path and files")
	case spec.GetRepositoryUrl() != "" && spec.GetRef() == "":
		return "", kdu.FieldErrorf(kdu.InvalidArgument, "chart.repository_url", "needs the chart's name in ref")
	case spec.GetVerify() && len(spec.GetKeyring()) == 0:
		return "", kdu.FieldErrorf(kdu.InvalidArgument, "chart.keyring", "is required with verify")
	case source != nil:
		field = "chart." + string(source.Name())
	}
	return field, remote.CheckCredentials("chart.credentials", spec.GetCredentials())
}

func (v *View) chart(ctx context.Context, spec *kdumgrv1.Chart) (Chart, error) {
	wish, err := remote.ParseWish(spec.GetVersion(), spec.GetDevel())
	if err != nil {
		return Chart{}, kdu.InField("chart.version", err)
	}
	chart, err := v.find(ctx, spec, wish)
	if err != nil {
		return Chart{}, err
	}
	if spec.GetVerify() {
		if err := verify(ctx, chart, spec); err != nil {
			return Chart{}, err
		}
	}
	summary, err := v.Renderer.LoadSummary(ctx, chart.archive)
	if err == nil && !chart.picked {
		err = wish.Check(summary.Name, summary.Version)
	}
	if err == nil && spec.GetDependencyUpdate() && len(summary.Missing) > 0 {
		if chart.archive, err = (&completion{View: v, home: chart.home}).complete(ctx, chart, summary); err == nil {
			summary, err = v.Renderer.LoadSummary(ctx, chart.archive)
		}
	}
	return Chart{Archive: chart.archive, Reference: cmp.Or(chart.reference, summary.Name), summary: summary}, err
}

func (v *View) find(ctx context.Context, spec *kdumgrv1.Chart, wish remote.Wish) (chart found, err error) {
	switch source := spec.GetSource().(type) {
	case *kdumgrv1.Chart_Ref:
		return v.fromRef(ctx, spec, wish)
	case *kdumgrv1.Chart_Archive:
		chart.archive = source.Archive
	case *kdumgrv1.Chart_StorePath:
		chart, err = v.fromStore(ctx, source.StorePath)
	case *kdumgrv1.Chart_Digest:
		digest, ok := kdu.ParseDigest(source.Digest)
		if !ok {
			return found{}, kdu.Errorf(kdu.InvalidArgument, "%.80q is not sha256: and 64 hexadecimal digits", source.Digest)
		}
		chart.archive, err = v.kept(ctx, digest)
	default:
		chart.archive, err = v.Renderer.PackText(ctx, spec.GetFiles())
	}
	chart.home = remote.Homeless(spec.GetCredentials())
	return chart, err
}

func (v *View) fromStore(ctx context.Context, name string) (found, error) {
	content, err := v.files.Package(ctx, name, v.Limits)
	chart := found{archive: content.File, reference: path.Base(name)}
	switch {
	case err != nil:
	case content.Directory != nil:
		chart.storePath = name
		chart.archive, err = v.Renderer.Pack(ctx, content.Directory)
	default:
		chart.provenance = func(ctx context.Context) ([]byte, error) {
			beside, err := v.files.Package(ctx, path.Clean(name)+".prov", v.Limits)
			if kdu.Is(err, kdu.ChartNotFound) {
				err = kdu.Errorf(kdu.NotVerified, "%v", err)
			}
			return beside.File, err
		}
	}
	return chart, err
}
