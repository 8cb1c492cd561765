package apply

import (
	"context"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
)

// The functions in this file let a node port move from one of a release's Services to another.

// maxPortAttempts is how many node ports are tried for a Service that has to give its own up.
const maxPortAttempts = 20

// applyServices writes each Service after the one that holds its node ports. obsolete has the objects that will be pruned.
func (a *Applier) applyServices(ctx context.Context, services, obsolete []*Item) error {
	for _, old := range obsolete {
		if len(contested(old, services)) == 0 {
			continue
		}
		if err := a.attempt(ctx, []*Item{old}, (*Applier).deleteAndWait); err != nil {
			return err
		}
	}
	pending := slices.Clone(services)
	for len(pending) > 0 {
		next := slices.DeleteFunc(slices.Clone(pending), func(service *Item) bool { return holderFor(service, services) != nil })
		if len(next) == 0 {
			// Either the ports move in a circle, or the API server has let the holder keep a port that the chart has dropped.
			holder := holderFor(pending[0], services)
			before := len(contested(holder, services))
			err := a.attempt(ctx, []*Item{holder}, func(a *Applier, ctx context.Context, holder *Item) error {
				return a.retryOnConflict(ctx, holder, func(ctx context.Context, holder *Item) error {
					return a.moveToFreePorts(ctx, holder, services)
				})
			})
			if err != nil {
				return err
			}
			if len(contested(holder, services)) < before {
				continue
			}
			// The holder cannot give way. The API server's refusal will say which port is taken.
			next = slices.Clone(pending)
		}
		if err := a.attempt(ctx, next, (*Applier).applyOne); err != nil {
			return err
		}
		pending = slices.DeleteFunc(pending, func(service *Item) bool { return slices.Contains(next, service) })
	}
	return nil
}

// contested returns what a live Service holds and the chart gives to another of the Services.
func contested(holder *Item, services []*Item) (found []allocation) {
	if !holder.Is(kube.Services) || holder.Live == nil {
		return nil
	}
	held := allocationsOf(holder.Live)
	if slices.Contains(services, holder) {
		for own := range allocationsOf(holder.Body) {
			delete(held, own)
		}
	}
	for _, service := range services {
		for wanted := range allocationsOf(service.Body) {
			if service != holder && held[wanted] {
				found = append(found, wanted)
			}
		}
	}
	return found
}

// holderFor returns another of the Services that holds something which the chart gives to this one, or nil.
func holderFor(service *Item, services []*Item) *Item {
	if len(allocationsOf(service.Body)) == 0 {
		return nil
	}
	for _, other := range services {
		if other != service && len(contested(other, []*Item{other, service})) > 0 {
			return other
		}
	}
	return nil
}

func (a *Applier) deleteAndWait(ctx context.Context, item *Item) error {
	if err := a.delete(ctx, item); err != nil {
		return err
	}
	return a.waitUntilGone(ctx, item)
}

// portRange is the cluster's range of node ports, which only the refusal of a port outside it reveals.
type portRange struct{ first, last int64 }

// defaultPortRange leaves out the lowest ports of Kubernetes' default range, which are meant for charts to choose from.
var defaultPortRange = portRange{30128, 32767}

var validPorts = regexp.MustCompile(`range of valid ports is (\d+)-(\d+)`)

// moveToFreePorts gives a Service other node ports in place of those that the chart gives to other Services. It has to choose
// them itself, because the API server would answer a port of 0 by keeping the old port.
func (a *Applier) moveToFreePorts(ctx context.Context, holder *Item, services []*Item) error {
	if err := a.CheckOwnership(holder); err != nil {
		return err
	}
	candidates := defaultPortRange
	for attempt := 1; ; attempt++ {
		change := replaceNodePorts(holder.Live, contested(holder, services), candidates)
		if len(change) == 0 {
			return nil
		}
		reply, err := change.send(ctx, a.Client, holder, kube.WriteOptions{})
		if err == nil || attempt == maxPortAttempts {
			return holder.recordWrite("update", reply, err)
		}
		if match := validPorts.FindStringSubmatch(err.Error()); match != nil {
			candidates.first, _ = strconv.ParseInt(match[1], 10, 64)
			candidates.last, _ = strconv.ParseInt(match[2], 10, 64)
		} else if !isAlreadyAllocated(err) {
			return holder.recordWrite("update", reply, err)
		}
	}
}

// replaceNodePorts returns the patch that replaces some of a live Service's node ports with random ones.
func replaceNodePorts(live *kube.Object, replaced []allocation, candidates portRange) patch {
	if len(replaced) == 0 {
		return nil
	}
	moved := live.DeepCopy()
	ports, _ := specOf(moved)["ports"].([]any)
	for _, old := range replaced {
		replacement := candidates.first + rand.Int64N(max(candidates.last-candidates.first, 0)+1)
		for _, port := range ports {
			if port, ok := port.(fields); ok && port["nodePort"] == old.nodePort {
				port["nodePort"] = replacement
			}
		}
	}
	return diff(live.Object, moved.Object)
}
