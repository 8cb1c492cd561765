package rollout

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	recordv1 "github.com/kdumgr/kdumgr/internal/proto/kdumgr/record/v1"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	defaultMaxParallel       = 10
	defaultMaxOfflinePercent = 20
	// restWave is the name of the wave that has the sites which no other wave matches.
	restWave = "rest"
)

// Spec is a revision's request, ready to place sites. It is safe for concurrent use.
type Spec struct {
	// Request must not be changed.
	Request *kdumgrv1.ApplyFleetRequest

	selector  connector.Selector
	overrides []connector.Selector
	// waves ends with the wave "rest".
	waves []waveSpec
	// valueKeys has the keys of the request's label_values, sorted.
	valueKeys []string
	// valuesDigest is a hash of all that WithoutValues leaves out.
	valuesDigest [sha256.Size]byte
	// window is nil if sites may be changed at any time.
	window *window
}

type waveSpec struct {
	*kdumgrv1.Wave
	selector connector.Selector
}

// nameOf returns the name of a group's wave. group is empty for a wave without group_by.
func (w waveSpec) nameOf(group string) string {
	if group == "" {
		return w.GetName()
	}
	return w.GetName() + "/" + group
}

func (w waveSpec) maxParallel() int { return int(cmp.Or(w.GetMaxParallel(), defaultMaxParallel)) }

func (w waveSpec) needsApproval() bool { return w.GetApproval() || w.GetApprovalByOther() }

func (s *Spec) maxFailures() int { return int(cmp.Or(s.Request.GetRollout().GetMaxFailures(), 1)) }

func (s *Spec) maxOfflinePercent() int {
	if rollout := s.Request.GetRollout(); rollout != nil && rollout.MaxOfflinePercent != nil {
		return int(rollout.GetMaxOfflinePercent())
	}
	return defaultMaxOfflinePercent
}

// Allows reports whether the request's `clusters` have an id.
func (s *Spec) Allows(id kdu.ClusterID) bool {
	return slices.ContainsFunc(s.Request.GetClusters(), func(pattern string) bool {
		// Compile has refused malformed patterns.
		matches, _ := path.Match(pattern, string(id))
		return matches
	})
}

// Placement is what a revision means for one cluster.
type Placement struct {
	Selected bool
	// Wave is the name of the site's wave, with its group if it has one.
	Wave   string
	Inputs *recordv1.SiteInputs
	// Problem says why the site's labels do not allow a change. It is empty if they do.
	Problem string

	waveIndex int
	group     string
	zone      *time.Location
	// hasOnlyZoneProblem is set if the only problem is the label of the time zone.
	hasOnlyZoneProblem bool
}

// Place returns a cluster's placement. Its other fields are set even if the cluster is not selected.
func (s *Spec) Place(id kdu.ClusterID, labels map[string]string) Placement {
	p := Placement{Selected: s.selector.Matches(labels) && s.Allows(id), Inputs: &recordv1.SiteInputs{}}
	p.waveIndex = slices.IndexFunc(s.waves, func(w waveSpec) bool {
		return w.selector.Matches(labels) && (w.GetGroupBy() == "" || labels[w.GetGroupBy()] != "")
	})
	w := s.waves[p.waveIndex]
	if w.GetGroupBy() != "" {
		p.group = labels[w.GetGroupBy()]
	}
	p.Wave = w.nameOf(p.group)
	for i, override := range s.Request.GetOverrides() {
		if ids := override.GetClusterIds(); s.overrides[i].Matches(labels) && (len(ids) == 0 || slices.Contains(ids, string(id))) {
			p.Inputs.Overrides = append(p.Inputs.Overrides, int32(i))
		}
	}
	for _, key := range s.valueKeys {
		label := s.Request.GetLabelValues()[key]
		text, found := labels[label]
		if !found && p.Problem == "" {
			p.Problem = fmt.Sprintf("the cluster has no label %q, from which label_values takes %s: call LabelCluster", label, key)
		}
		p.Inputs.LabelValues = append(p.Inputs.LabelValues, text)
	}
	if s.window != nil {
		var err error
		if p.zone, err = s.window.zoneOf(labels); err != nil && p.Problem == "" {
			p.Problem, p.hasOnlyZoneProblem = err.Error(), true
		}
	}
	return p
}

// Layers returns the values of a site with the inputs. The layers are shared, and must not be changed.
func (s *Spec) Layers(inputs *recordv1.SiteInputs) []*kdumgrv1.ValuesLayer {
	layers := slices.Clone(s.Request.GetValues())
	for _, i := range inputs.GetOverrides() {
		layers = append(layers, s.Request.GetOverrides()[i].GetValues()...)
	}
	for i, text := range inputs.GetLabelValues() {
		layers = append(layers, LabelLayer(s.valueKeys[i], text))
	}
	return layers
}

// LabelLayer returns the layer that sets a key to a label's text, whatever characters that has.
func LabelLayer(key, text string) *kdumgrv1.ValuesLayer {
	return &kdumgrv1.ValuesLayer{Source: &kdumgrv1.ValuesLayer_SetLiteral{SetLiteral: key + "=" + text}}
}

// WithContentOf returns the request of a rollback: the present request, with an earlier one's chart, values and post-rendering.
func WithContentOf(present, earlier *kdumgrv1.ApplyFleetRequest) *kdumgrv1.ApplyFleetRequest {
	merged := proto.CloneOf(present)
	merged.Chart, merged.PostRender = earlier.GetChart(), earlier.GetPostRender()
	merged.Values, merged.Overrides, merged.LabelValues = earlier.GetValues(), earlier.GetOverrides(), earlier.GetLabelValues()
	return merged
}

// withContentOf is WithContentOf for specs.
func (s *Spec) withContentOf(earlier *Spec) *Spec {
	merged := *s
	merged.Request, merged.overrides, merged.valueKeys = WithContentOf(s.Request, earlier.Request), earlier.overrides, earlier.valueKeys
	merged.valuesDigest = earlier.valuesDigest
	return &merged
}

// WithoutValues returns a spec that is enough for decisions and commands, and is small however large the values are. It has no Layers.
func (s *Spec) WithoutValues() *Spec {
	small := *s
	small.Request, _ = splitValues(s.Request)
	return &small
}

// splitValues returns a request without its values and its post-rendering, and a request that has only those.
func splitValues(req *kdumgrv1.ApplyFleetRequest) (rest, values *kdumgrv1.ApplyFleetRequest) {
	rest, values = proto.CloneOf(req), &kdumgrv1.ApplyFleetRequest{Values: req.GetValues(), PostRender: req.GetPostRender()}
	rest.Values, rest.PostRender = nil, nil
	for _, override := range rest.GetOverrides() {
		values.Overrides, override.Values = append(values.Overrides, &kdumgrv1.Override{Values: override.GetValues()}), nil
	}
	return rest, values
}

func (s *Spec) equals(other *Spec) bool {
	return s.valuesDigest == other.valuesDigest && proto.Equal(s.WithoutValues().Request, other.WithoutValues().Request)
}

func sameInputs(a, b *recordv1.SiteInputs) bool {
	return slices.Equal(a.GetOverrides(), b.GetOverrides()) && slices.Equal(a.GetLabelValues(), b.GetLabelValues())
}
