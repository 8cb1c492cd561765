package catalog

import (
	"cmp"
	"context"
	"io"
	"path"

	"github.com/kdumgr/kdumgr/internal/catalog/remote"
	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/fsync"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// Chart is an archive that is known to hold a chart.
type Chart struct {
	Archive *kdu.Blob
	// Reference is the start of a generated instance name.
	Reference string

	summary connector.ChartSummary
	// field is the request field that named the chart.
	field string
	// fetchProvenance is nil for a source that cannot have a provenance file.
	fetchProvenance func(context.Context, remote.Spool) (*kdu.Blob, error)
}

// CheckInstallable refuses a library chart, a chart with missing dependencies, and an unknown apiVersion.
func (c Chart) CheckInstallable() error { return kdu.InField(c.field, c.summary.CheckInstallable()) }

// NameAndVersion returns what Chart.yaml says.
func (c Chart) NameAndVersion() (name, version string) { return c.summary.Name, c.summary.Version }

// fetchedChart is an archive that has not been checked yet, with what is known about its source.
type fetchedChart struct {
	archive   *kdu.Blob
	reference string
	// chosenByVersion is true if the archive was chosen by the request's version, which then needs no other check.
	chosenByVersion bool
	// source has the credentials that may be passed on to the chart's dependencies.
	source remote.Address
	// storeDirectory is set if the chart is a directory in the file store.
	storeDirectory string
	// fileName is the name that the provenance file must give the archive. It is empty if any name will do.
	fileName string
	// fetchProvenance is nil for a source that cannot have a provenance file.
	fetchProvenance func(context.Context, remote.Spool) (*kdu.Blob, error)
}

// Chart gets the chart that a request names. If the request says so, it also verifies the chart's
// provenance and adds its missing dependencies.
func (s *Scope) Chart(ctx context.Context, spec *kdumgrv1.Chart) (Chart, error) {
	if err := checkChartSpec(spec); err != nil {
		return Chart{}, err
	}
	field := "chart." + cmp.Or(sourceName(spec), "files")
	chart, err := s.resolveChart(ctx, spec)
	if err != nil {
		return Chart{}, kdu.InField(field, err)
	}
	chart.field = field
	return chart, nil
}

// sourceName returns the name of the field that is set in the oneof `source`, or "" if none is.
func sourceName(spec *kdumgrv1.Chart) string {
	message := spec.ProtoReflect()
	source := message.WhichOneof(message.Descriptor().Oneofs().ByName("source"))
	if source == nil {
		return ""
	}
	return string(source.Name())
}

func checkChartSpec(spec *kdumgrv1.Chart) error {
	hasSource, hasFiles := sourceName(spec) != "", len(spec.GetFiles()) > 0
	switch {
	case spec == nil:
		return kdu.FieldErrorf(kdu.InvalidArgument, "chart", "is required")
	case hasSource == hasFiles:
		return kdu.FieldErrorf(kdu.InvalidArgument, "chart", "needs exactly one of ref, archive, digest, store_path and files")
	case spec.GetRepositoryUrl() != "" && spec.GetRef() == "":
		return kdu.FieldErrorf(kdu.InvalidArgument, "chart.repository_url", "needs the chart's name in ref")
	case spec.GetVerify() && len(spec.GetKeyring()) == 0:
		return kdu.FieldErrorf(kdu.InvalidArgument, "chart.keyring", "is required with verify")
	}
	return remote.CheckCredentials("chart.credentials", spec.GetCredentials())
}

func (s *Scope) resolveChart(ctx context.Context, spec *kdumgrv1.Chart) (Chart, error) {
	constraint, err := remote.ParseVersionConstraint(spec.GetVersion(), spec.GetDevel())
	if err != nil {
		return Chart{}, kdu.InField("chart.version", err)
	}
	chart, err := s.fetch(ctx, spec, constraint)
	if err != nil {
		return Chart{}, err
	}
	if spec.GetVerify() {
		if err := s.verify(ctx, chart, spec); err != nil {
			return Chart{}, err
		}
	}
	summary, err := s.renderer.LoadSummary(ctx, chart.archive)
	if err != nil {
		return Chart{}, err
	}
	if !chart.chosenByVersion {
		if err := constraint.Check(summary.Name, summary.Version); err != nil {
			return Chart{}, err
		}
	}
	if spec.GetDependencyUpdate() && len(summary.Missing) > 0 {
		updater := dependencyUpdater{scope: s, rootSource: chart.source}
		chart.archive, err = updater.addMissing(ctx, chart, summary.Missing)
		if err != nil {
			return Chart{}, err
		}
		summary, err = s.renderer.LoadSummary(ctx, chart.archive)
		if err != nil {
			return Chart{}, err
		}
	}
	return Chart{
		Archive: chart.archive, Reference: cmp.Or(chart.reference, summary.Name), summary: summary, fetchProvenance: chart.fetchProvenance,
	}, nil
}

func (s *Scope) fetch(ctx context.Context, spec *kdumgrv1.Chart, constraint remote.VersionConstraint) (fetchedChart, error) {
	var chart fetchedChart
	var err error
	switch source := spec.GetSource().(type) {
	case *kdumgrv1.Chart_Ref:
		return s.fromRef(ctx, spec, constraint)
	case *kdumgrv1.Chart_Archive:
		chart.archive = kdu.BlobOf(source.Archive)
	case *kdumgrv1.Chart_StorePath:
		chart, err = s.fromStorePath(ctx, source.StorePath)
	case *kdumgrv1.Chart_Digest:
		digest, ok := kdu.ParseDigest(source.Digest)
		if !ok {
			return fetchedChart{}, kdu.Errorf(kdu.InvalidArgument,
				"invalid digest %.80q: write sha256: and 64 hexadecimal digits", source.Digest)
		}
		chart.archive, err = s.storedChart(ctx, digest)
	default:
		chart.archive, err = s.renderer.PackText(ctx, spec.GetFiles())
	}
	if err != nil {
		return fetchedChart{}, err
	}
	chart.source = remote.CredentialsOnly(spec.GetCredentials())
	return chart, nil
}

// fromStorePath gets a chart from a directory or an archive in the file store.
func (s *Scope) fromStorePath(ctx context.Context, storePath string) (fetchedChart, error) {
	if s.ownSourcesOnly {
		return fetchedChart{}, kdu.Errorf(kdu.Forbidden, "this call may not read the file store: send the chart's archive")
	}
	content, err := s.files.Package(ctx, storePath, s.Limits)
	if err != nil {
		return fetchedChart{}, err
	}
	chart := fetchedChart{reference: path.Base(storePath)}
	if content.ReadDirectory != nil {
		chart.storeDirectory = storePath
		chart.archive, err = s.packDirectory(ctx, content)
		return chart, err
	}
	chart.fetchProvenance = func(ctx context.Context, spool remote.Spool) (*kdu.Blob, error) {
		provenance, err := s.files.Package(ctx, path.Clean(storePath)+".prov", s.Limits)
		if kdu.Is(err, kdu.ChartNotFound) {
			return nil, kdu.Errorf(kdu.NotVerified, "%v", err)
		}
		if err != nil {
			return nil, err
		}
		if provenance.OpenFile == nil {
			return nil, kdu.Errorf(kdu.NotVerified, "the provenance file is a directory")
		}
		return spoolFile(ctx, provenance, spool)
	}
	chart.archive, err = spoolFile(ctx, content, s.spool)
	return chart, err
}

func (s *Scope) packDirectory(ctx context.Context, content fsync.Content) (*kdu.Blob, error) {
	if err := s.reserve(ctx, content.Size); err != nil {
		return nil, err
	}
	files, err := content.ReadDirectory(ctx)
	if err != nil {
		return nil, err
	}
	return s.renderer.Pack(ctx, files)
}

// spoolFile makes a copy, because the program that owns the file may change it at any time.
func spoolFile(ctx context.Context, content fsync.Content, spool remote.Spool) (*kdu.Blob, error) {
	file, err := content.OpenFile(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return spool(ctx, io.LimitReader(file, int64(content.Size)))
}
