package rollout

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/connector"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	maxPatterns    = 1000
	maxOverrides   = 2000
	maxOverrideIDs = 10_000
	maxLabelValues = 64
	maxWaves       = 50
	// maxParallel keeps the fleet's record small, which has each change that is under way.
	maxParallel = 500
	maxSoak     = 30 * 24 * time.Hour
)

var clusterPattern = regexp.MustCompile(`^[-A-Za-z0-9._*]{1,128}$`)

func invalid(field, format string, args ...any) error {
	return kdu.FieldErrorf(kdu.InvalidArgument, field, format, args...)
}

func checkCount(field string, count, limit int) error {
	if count > limit {
		return invalid(field, "has %d entries, and the limit is %d", count, limit)
	}
	return nil
}

// Compile checks all of a request that places sites. An error names the field at fault.
func Compile(req *kdumgrv1.ApplyFleetRequest) (*Spec, error) {
	s := &Spec{Request: req, valueKeys: slices.Sorted(maps.Keys(req.GetLabelValues()))}
	for _, compile := range []func() error{s.compileSelection, s.compileOverrides, s.checkLabelValues, s.compileRollout} {
		if err := compile(); err != nil {
			return nil, err
		}
	}
	_, values := splitValues(req)
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(values)
	s.valuesDigest = sha256.Sum256(encoded)
	return s, err
}

func (s *Spec) compileSelection() (err error) {
	if strings.TrimSpace(s.Request.GetSelector()) == "" {
		return invalid("selector", `is required: give the labels of the fleet's clusters, such as "tier=edge"`)
	}
	if s.selector, err = connector.ParseSelector("selector", s.Request.GetSelector()); err != nil {
		return err
	}
	for i, pattern := range s.Request.GetClusters() {
		if !clusterPattern.MatchString(pattern) {
			return invalid(fmt.Sprintf("clusters[%d]", i), "invalid pattern %.140q: use a cluster id, in which * stands for any text", pattern)
		}
	}
	return checkCount("clusters", len(s.Request.GetClusters()), maxPatterns)
}

func (s *Spec) compileOverrides() error {
	if err := checkCount("overrides", len(s.Request.GetOverrides()), maxOverrides); err != nil {
		return err
	}
	ids := 0
	for i, override := range s.Request.GetOverrides() {
		field := fmt.Sprintf("overrides[%d]", i)
		if strings.TrimSpace(override.GetSelector()) == "" && len(override.GetClusterIds()) == 0 {
			return invalid(field, "needs a selector or cluster_ids: put values for all sites into the fleet's own values")
		}
		if len(override.GetValues()) == 0 {
			return invalid(field+".values", "is required")
		}
		selector, err := connector.ParseSelector(field+".selector", override.GetSelector())
		if err != nil {
			return err
		}
		for j, id := range override.GetClusterIds() {
			if parsed, err := kdu.ParseClusterID(id); err != nil || string(parsed) != id {
				return invalid(fmt.Sprintf("%s.cluster_ids[%d]", field, j), "invalid cluster id %.140q: use a whole id, with no pattern", id)
			}
		}
		s.overrides, ids = append(s.overrides, selector), ids+len(override.GetClusterIds())
	}
	if ids > maxOverrideIDs {
		return invalid("overrides", "name %d cluster ids together, and the limit is %d: use selectors", ids, maxOverrideIDs)
	}
	return nil
}

func checkLabelKey(field, key string) error {
	if kdu.CheckLabels(map[string]string{key: ""}) != nil {
		return invalid(field, "invalid label key %.80q: use letters, digits, '.', '_', '-' and '/'", key)
	}
	return nil
}

func (s *Spec) checkLabelValues() error {
	for _, key := range s.valueKeys {
		if key == "" || strings.Contains(key, "=") {
			return invalid("label_values", `invalid key %.80q: use the path of a value, such as "n3.address"`, key)
		}
		if err := checkLabelKey("label_values", s.Request.GetLabelValues()[key]); err != nil {
			return err
		}
	}
	return checkCount("label_values", len(s.valueKeys), maxLabelValues)
}

func (s *Spec) compileRollout() (err error) {
	rollout := s.Request.GetRollout()
	switch percent := rollout.GetMaxOfflinePercent(); {
	case rollout.GetMaxFailures() < 0:
		return invalid("rollout.max_failures", "%d is negative", rollout.GetMaxFailures())
	case percent < 0 || percent > 100:
		return invalid("rollout.max_offline_percent", "%d is not between 0 and 100", percent)
	}
	if err := kdu.CheckEnum("rollout.on_failure", rollout.GetOnFailure()); err != nil {
		return err
	}
	if err := checkCount("rollout.waves", len(rollout.GetWaves()), maxWaves); err != nil {
		return err
	}
	for i, wave := range rollout.GetWaves() {
		if err := s.addWave(fmt.Sprintf("rollout.waves[%d]", i), wave); err != nil {
			return err
		}
	}
	// If the request has a wave "rest", that wave matches every site, and this one stays empty.
	s.waves = append(s.waves, waveSpec{Wave: &kdumgrv1.Wave{Name: restWave}, selector: connector.EverySelector()})
	if rollout.GetWindow() != nil {
		s.window, err = compileWindow("rollout.window", rollout.GetWindow())
	}
	return err
}

func (s *Spec) addWave(field string, wave *kdumgrv1.Wave) error {
	takesAll := func(w *kdumgrv1.Wave) bool { return strings.TrimSpace(w.GetSelector()) == "" && w.GetGroupBy() == "" }
	name, soak := wave.GetName(), wave.GetSoak().AsDuration()
	switch {
	case name == "" || kdu.CheckName(name) != nil:
		return invalid(field+".name", "invalid name %.80q: use up to 53 lower-case letters, digits, '-' and '.'", name)
	case slices.ContainsFunc(s.waves, func(earlier waveSpec) bool { return earlier.GetName() == name }):
		return invalid(field+".name", "an earlier wave is also called %q", name)
	case name == restWave && !takesAll(wave):
		return invalid(field+".name", "%q is the wave of all remaining sites, and so can have neither selector nor group_by", name)
	case len(s.waves) > 0 && takesAll(s.waves[len(s.waves)-1].Wave):
		return invalid(field, "can have no site, because the wave before it has neither selector nor group_by, and so takes them all")
	case len(wave.GetOrder()) > 0 && wave.GetGroupBy() == "":
		return invalid(field+".order", "needs group_by")
	case wave.GetMaxParallel() < 0 || wave.GetMaxParallel() > maxParallel:
		return invalid(field+".max_parallel", "%d is not between 1 and %d", wave.GetMaxParallel(), maxParallel)
	case soak < 0 || soak > maxSoak:
		return invalid(field+".soak", "%s is not between 0s and %s", soak, maxSoak)
	}
	if err := checkCount(field+".order", len(wave.GetOrder()), maxPatterns); err != nil {
		return err
	}
	if wave.GetGroupBy() != "" {
		if err := checkLabelKey(field+".group_by", wave.GetGroupBy()); err != nil {
			return err
		}
	}
	selector, err := connector.ParseSelector(field+".selector", wave.GetSelector())
	s.waves = append(s.waves, waveSpec{wave, selector})
	return err
}
