package apply

import (
	"fmt"
	"slices"
)

// isMergedList reports whether Kubernetes merges a list item by item, so that others may have items of their own in it.
func isMergedList(n node) bool { return slices.Contains(n.patchMeta.GetPatchStrategies(), "merge") }

// itemID identifies an item of a merged list. Several items may have the same id, as repeated variables do.
type itemID struct {
	// key is the value of the list's merge key, or the item itself in a list of strings.
	key string
	// qualifier tells apart items whose merge key is only a part of their real key.
	qualifier string
}

func idOf(item any, mergeKey string) itemID {
	if mergeKey == "" {
		return itemID{key: fmt.Sprint(item)}
	}
	id := itemID{key: fmt.Sprint(fieldOf(item, mergeKey))}
	switch mergeKey {
	case "port", "containerPort":
		if protocol, _ := fieldOf(item, "protocol").(string); protocol != "TCP" {
			id.qualifier = protocol
		}
	case "topologyKey":
		id.qualifier, _ = fieldOf(item, "whenUnsatisfiable").(string)
	}
	return id
}

// absent is the position of an item that the live list does not have.
const absent = -1

// positionsIn returns the position of each item in the live list. Items with the same id are paired in their order.
func positionsIn(live, items []any, mergeKey string) []int {
	unpaired := map[itemID][]int{}
	for position, item := range live {
		id := idOf(item, mergeKey)
		unpaired[id] = append(unpaired[id], position)
	}
	positions := make([]int, len(items))
	for i, item := range items {
		id := idOf(item, mergeKey)
		positions[i] = absent
		if len(unpaired[id]) > 0 {
			positions[i], unpaired[id] = unpaired[id][0], unpaired[id][1:]
		}
	}
	return positions
}

func countIDs(items []any, mergeKey string) map[itemID]int {
	counts := map[itemID]int{}
	for _, item := range items {
		counts[idOf(item, mergeKey)]++
	}
	return counts
}

// mergeList returns the desired items in the chart's order, each merged with its live item. The live items that others have
// added stay, in their place as far as that is possible.
func mergeList(n node, originals []any) []any {
	desired, _ := n.desired.([]any)
	live, _ := n.live.([]any)
	normalized, _ := n.normalized.([]any)
	if len(normalized) != len(desired) {
		normalized = desired
	}
	mergeKey := n.patchMeta.GetPatchMergeKey()
	positions := positionsIn(live, desired, mergeKey)
	liveOriginals := originalsOfItems(live, originals, mergeKey)
	desiredCounts, liveCounts := countIDs(desired, mergeKey), countIDs(live, mergeKey)

	var missing []any
	for i, position := range positions {
		if position == absent {
			missing = append(missing, desired[i])
		}
	}
	var others []int
	for position, item := range live {
		fromChart := slices.ContainsFunc(liveOriginals[position], func(original any) bool { return original != nil })
		if !fromChart && desiredCounts[idOf(item, mergeKey)] == 0 && !isEditedItem(item, missing, originals, mergeKey) {
			others = append(others, position)
		}
	}

	var merged []any
	for i, position := range positions {
		for len(others) > 0 && others[0] < position {
			merged, others = append(merged, live[others[0]]), others[1:]
		}
		// Among items with one id there is no telling which live item is which, so those are taken whole from the chart.
		id := idOf(desired[i], mergeKey)
		if position == absent || desiredCounts[id] > 1 || liveCounts[id] > 1 {
			merged = append(merged, desired[i])
			continue
		}
		item := node{desired: desired[i], normalized: normalized[i], live: live[position], schema: n.schema}
		merged = append(merged, mergeValue(item, liveOriginals[position]))
	}
	for _, position := range others {
		merged = append(merged, live[position])
	}
	return merged
}

// originalsOfItems returns, for each live item, that item in each of the original lists, or nil where a list lacks it.
func originalsOfItems(live, originals []any, mergeKey string) [][]any {
	byPosition := make([][]any, len(live))
	for position := range live {
		byPosition[position] = make([]any, len(originals))
	}
	for revision, original := range originals {
		items, _ := original.([]any)
		for i, position := range positionsIn(live, items, mergeKey) {
			if position != absent {
				byPosition[position][revision] = items[i]
			}
		}
	}
	return byPosition
}

// isEditedItem reports whether a live item is really one of the chart's missing items, whose id somebody has edited. That is a
// port with the same name, or an item that an earlier revision had too and that differs only in its qualifier.
func isEditedItem(item any, missing, originals []any, mergeKey string) bool {
	isPort, name := mergeKey == "port" || mergeKey == "containerPort", fieldOf(item, "name")
	return slices.ContainsFunc(missing, func(wanted any) bool {
		if fmt.Sprint(fieldOf(wanted, "name")) != fmt.Sprint(name) {
			return false
		}
		id := idOf(wanted, mergeKey)
		wasThere := slices.ContainsFunc(originals, func(original any) bool {
			items, _ := original.([]any)
			return countIDs(items, mergeKey)[id] > 0
		})
		return isPort && name != nil || wasThere && id.key == idOf(item, mergeKey).key
	})
}
