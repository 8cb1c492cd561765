package status

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kdumgr/kdumgr/internal/connector/apply"
	"github.com/kdumgr/kdumgr/internal/connector/health"
	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/release"
	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

// maxNamedFields is how many of an object's drifted fields an observation names.
const maxNamedFields = 3

const replicasPath = "spec.replicas"

// comparison is how the live objects differ from the manifest, as far as an observation needs to know.
type comparison struct {
	// objects describes each object that has drifted.
	objects          []string
	onlyScaledToZero bool
	// problems has the workloads that were scaled to 0, and those whose autoscalers may not be listed.
	problems []problem
}

// compare finds the same drift as findDrift, for less: it skips the objects that have not changed since they last matched the
// manifest, and lists autoscalers only if a replica count differs.
func compare(ctx context.Context, live liveState) (comparison, error) {
	s, result := live.release, comparison{onlyScaledToZero: true}
	matchedBefore, matching := s.MatchingObjects(), release.ObjectVersions{}
	for _, read := range live.items {
		desired, isDesired := live.desired[read.ID()]
		if !isDesired || read.ForbiddenErr != nil || read.Expired() {
			continue
		}
		item := &apply.Item{Object: desired, Live: read.Live}
		if item.Live == nil {
			result.addDrift(item.Ref, "missing")
			continue
		}
		var paths []string
		desiredCount, _ := item.Replicas()
		version := release.VersionOf(desiredRevision(s.Storage), item.Live, desiredCount)
		if !matchedBefore[version] {
			for _, difference := range s.Owner().Drift(item) {
				paths = append(paths, difference.Path)
			}
		}
		if len(paths) == 0 {
			matching[version] = true
		}
		if err := result.addObject(ctx, live.reader, item, paths); err != nil {
			return comparison{}, err
		}
	}
	for _, document := range live.unserved {
		result.addDrift(document.UnresolvedRef(), "missing")
	}
	s.SetMatchingObjects(matching)
	return result, nil
}

func (c *comparison) addDrift(ref kube.Ref, how string) {
	c.objects = append(c.objects, fmt.Sprintf("%s %s (%s)", ref.Resource.Kind, ref.Name, how))
	c.onlyScaledToZero = false
}

// addObject notes an object that exists, and that differs from the manifest at the paths.
func (c *comparison) addObject(ctx context.Context, reader kube.Reader, item *apply.Item, paths []string) error {
	desiredCount, liveCount := item.Replicas()
	// Without a count in the chart, a workload has one replica.
	isWorkload := len(health.WorkloadQueries(item.State())) > 0
	scaledToZero := isWorkload && liveCount == 0 && desiredCount != 0
	if scaledToZero || slices.Contains(paths, replicasPath) {
		autoscaled, err := item.IsAutoscaled(ctx, reader)
		if kdu.Is(err, kdu.ClusterForbidden) {
			cause := fmt.Errorf("it has %d replicas, and whether an autoscaler has chosen that count cannot be read: %w", liveCount, err)
			c.problems = append(c.problems, problem{resource: health.Unknown(cause).Resource(item.Ref), unreadable: true})
		} else if err != nil {
			return err
		}
		if autoscaled || err != nil {
			scaledToZero, paths = false, slices.DeleteFunc(paths, func(path string) bool { return path == replicasPath })
		}
	}
	if scaledToZero {
		result := health.Result{Health: kdumgrv1.Health_HEALTH_READY, Reason: "ScaledToZero", Message: "it was scaled to 0 replicas, against the chart"}
		c.problems = append(c.problems, problem{resource: result.Resource(item.Ref), outlook: health.Lost})
	}
	if len(paths) > 0 {
		stillOnlyScaled := c.onlyScaledToZero && scaledToZero && len(paths) == 1 && paths[0] == replicasPath
		c.addDrift(item.Ref, strings.Join(paths[:min(len(paths), maxNamedFields)], ", "))
		c.onlyScaledToZero = stillOnlyScaled
	}
	return nil
}
