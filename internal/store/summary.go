package store

import (
	"context"
	"encoding/json"
	"iter"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	observedPath  = "record.instance.observed"
	checkTimePath = observedPath + ".check_time"
)

// InstanceSummaries yields every instance with only its cluster, its state, and the condition, the drift and the time of its last
// observation. That costs far less than reading the records. The sequence ends after an error.
func (s *Store) InstanceSummaries(ctx context.Context) iter.Seq2[*kdumgrv1.Instance, error] {
	return func(yield func(*kdumgrv1.Instance, error) bool) {
		for doc, err := range s.allDocuments(ctx, instances, query{TagsOnly: true, ExtraPath: checkTimePath}) {
			if err != nil {
				yield(nil, err)
				return
			}
			if !yield(summaryOf(doc), nil) {
				return
			}
		}
	}
}

// summaryOf leaves out an observation that it cannot read, as decodeForList does.
func summaryOf(doc document) *kdumgrv1.Instance {
	all := tags(doc.Tags)
	instance := instanceOfTags(all)
	condition := kdumgrv1.Condition(kdumgrv1.Condition_value[all.value("condition")])
	var record struct {
		Instance struct {
			Observed struct {
				CheckTime time.Time `json:"check_time"`
			}
		}
	}
	if condition == kdumgrv1.Condition_CONDITION_UNSPECIFIED || json.Unmarshal(doc.Record, &record) != nil {
		return instance
	}
	instance.Observed = &kdumgrv1.Observed{Condition: condition, Drifted: slices.Contains(all, driftedTag)}
	if checkTime := record.Instance.Observed.CheckTime; !checkTime.IsZero() {
		instance.Observed.CheckTime = timestamppb.New(checkTime)
	}
	return instance
}

// ObservedOfFleet returns a fleet's instances, each with only its cluster, its state and its whole last observation.
func (s *Store) ObservedOfFleet(ctx context.Context, name string) (found []*kdumgrv1.Instance, _ error) {
	for doc, err := range s.allDocuments(ctx, instances, query{Tags: InstanceFilter{Fleet: name}.tags(), TagsOnly: true, ExtraPath: observedPath}) {
		if err != nil {
			return nil, err
		}
		var record struct {
			Instance struct{ Observed json.RawMessage }
		}
		instance, observed := instanceOfTags(doc.Tags), &kdumgrv1.Observed{}
		if json.Unmarshal(doc.Record, &record) == nil && ignoringUnknown.Unmarshal(record.Instance.Observed, observed) == nil {
			instance.Observed = observed
		}
		found = append(found, instance)
	}
	return found, nil
}

func instanceOfTags(all tags) *kdumgrv1.Instance {
	return &kdumgrv1.Instance{ClusterId: all.value("cluster"), State: kdumgrv1.InstanceState(kdumgrv1.InstanceState_value[all.value("state")])}
}
