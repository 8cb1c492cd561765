package fleet

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/kdumgr/kdumgr/internal/kdu"
	kdumgrv1 "github.com/kdumgr/kdumgr/proto/kdumgr/v1"
)

const (
	// maxDiffBytes keeps a plan, and the memory that it takes, well within one gRPC message.
	maxDiffBytes = 16 * kdu.MiB
	// minLabelBytes is the length from which a label's text is looked for in all of a diff. A shorter one would match too much, and
	// so is looked for only in the lines that have the name of its value.
	minLabelBytes = 3
)

// grouper puts the sites that would change in the same way together. The zero value is empty.
type grouper struct {
	groups map[[sha256.Size]byte]*kdumgrv1.SiteGroup
	size   kdu.Bytes
}

// labelValue is a value that a site has from one of its labels.
type labelValue struct {
	// path is the value's key in label_values, such as "n3.address".
	path, text string
}

// checksum matches an annotation with which a chart restarts pods when their configuration changes. It does not match an image's digest.
var checksum = regexp.MustCompile(`(?i)((?:checksum|hash)[^\s:]*: *["']?)[0-9a-f]{32,}`)

// withoutOwnValues takes what is particular to one site out of a line of its diff.
func withoutOwnValues(line, namespace string, labels []labelValue) string {
	line = checksum.ReplaceAllString(line, "$1")
	if namespace != "" {
		line = strings.ReplaceAll(line, "namespace: "+namespace, "namespace: ")
	}
	for _, label := range labels {
		name := label.path[strings.LastIndex(label.path, ".")+1:]
		if len(label.text) >= minLabelBytes || label.text != "" && strings.Contains(strings.ToLower(line), strings.ToLower(name)) {
			line = strings.ReplaceAll(line, label.text, "\x00"+label.path)
		}
	}
	return line
}

// groupKey is the same for two sites whose diffs add and remove the same lines of the same objects. The lines around those, the
// namespaces, the checksums and the sites' own label values may differ.
func groupKey(own *kdumgrv1.SiteGroup, labels []labelValue) [sha256.Size]byte {
	text := fmt.Appendf(nil, "%s %q\n", own.GetAction(), own.GetLostValues())
	for _, change := range own.GetChanges() {
		name := withoutOwnValues(change.GetName(), "", labels)
		text = fmt.Appendf(text, "%s %s %q %t\n", change.GetAction(), change.GetKind(), name, change.GetRecreate())
		if own.GetAction() == kdumgrv1.SiteAction_SITE_ACTION_UNINSTALL {
			// What a deleted object had in it makes no difference.
			continue
		}
		for line := range strings.Lines(change.GetDiff()) {
			isHeader := strings.HasPrefix(line, "+++") || strings.HasPrefix(line, "---")
			if isChange := line[0] == '+' || line[0] == '-'; isChange && !isHeader {
				text = append(text, withoutOwnValues(line, change.GetNamespace(), labels)...)
			}
		}
	}
	return sha256.Sum256(text)
}

// add adds a site with its own plan. A group shows the plan of its site with the first id.
func (g *grouper) add(key [sha256.Size]byte, id string, own *kdumgrv1.SiteGroup) {
	if g.groups == nil {
		g.groups = map[[sha256.Size]byte]*kdumgrv1.SiteGroup{}
	}
	group := g.groups[key]
	switch {
	case group == nil:
		if g.size += kdu.Bytes(proto.Size(own)); g.size > maxDiffBytes {
			own.Changes, own.Warnings, own.DiffsOmitted = nil, nil, true
		}
		group, g.groups[key] = own, own
	case id < group.GetClusterIds()[0] && !group.GetDiffsOmitted():
		group.Changes, group.Warnings = own.GetChanges(), own.GetWarnings()
	}
	at, _ := slices.BinarySearch(group.GetClusterIds(), id)
	group.ClusterIds = slices.Insert(group.ClusterIds, at, id)
}

// sorted returns the groups, largest first.
func (g *grouper) sorted() []*kdumgrv1.SiteGroup {
	return slices.SortedFunc(maps.Values(g.groups), func(a, b *kdumgrv1.SiteGroup) int {
		return cmp.Or(cmp.Compare(len(b.GetClusterIds()), len(a.GetClusterIds())), cmp.Compare(a.GetClusterIds()[0], b.GetClusterIds()[0]))
	})
}
