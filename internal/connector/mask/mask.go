// Package mask hides sensitive values and the data of a release's Secrets in what is read back.
package mask

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/kdumgr/kdumgr/internal/connector/kube"
	"github.com/kdumgr/kdumgr/internal/connector/manifest"
	"github.com/kdumgr/kdumgr/internal/kdu"
)

// minLength is the shortest secret that is looked for in other text, in characters. Shorter ones,
// such as "true" or "8080", would mask too much that is no secret.
const minLength = 6

var secretFields = []string{"data", "stringData"}

// Masker knows the secrets of the documents that it was shown. The zero value knows none. It is
// safe for concurrent use.
type Masker struct {
	mu      sync.Mutex
	secrets map[string]bool
	// told are the secrets that a caller has marked as such.
	told     []string
	names    map[string]bool
	replacer *strings.Replacer
	// phrases has the words of each form that has several.
	phrases [][]string
}

func isSecret(object *kube.Object) bool {
	return object.GroupVersionKind().GroupKind() == kube.Secrets.GroupKind()
}

// AddSecrets notes the data of the Secrets among the documents.
func (m *Masker) AddSecrets(documents []manifest.Document) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.secrets == nil {
		m.secrets, m.names = map[string]bool{}, map[string]bool{}
	}
	known := len(m.secrets) + len(m.names)
	defer func() {
		if len(m.secrets)+len(m.names) != known {
			m.replacer = nil
		}
	}()
	for _, document := range documents {
		m.names[document.Body.GetName()] = true
		if !isSecret(document.Body) {
			continue
		}
		for _, field := range secretFields {
			entries, _ := document.Body.Object[field].(map[string]any)
			for _, entry := range entries {
				text, _ := entry.(string)
				if plain, err := base64.StdEncoding.DecodeString(text); field == "data" && err == nil {
					text = string(plain)
				}
				m.secrets[text], m.secrets[strings.TrimSpace(text)] = true, true
			}
		}
	}
}

// AddValues notes secrets that are in no Secret.
func (m *Masker) AddValues(secrets ...string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.replacer = nil
	for _, secret := range secrets {
		m.told = append(m.told, secret, strings.TrimSpace(secret))
	}
}

// Text masks every occurrence of a secret: plain, in base64, or escaped for quotes, JSON or a URL,
// however it is indented or folded.
func (m *Masker) Text(text string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.replacer == nil {
		m.prepare()
	}
	for _, words := range m.phrases {
		text = maskPhrase(text, words)
	}
	return m.replacer.Replace(text)
}

// maskPhrase masks each run of the words, whatever space is between them.
func maskPhrase(text string, words []string) string {
	var masked strings.Builder
	for {
		before, rest, found := strings.Cut(text, words[0])
		if !found {
			return masked.String() + text
		}
		text = rest
		for i := 1; i < len(words) && found; i++ {
			rest, found = strings.CutPrefix(strings.TrimLeftFunc(rest, unicode.IsSpace), words[i])
		}
		if masked.WriteString(before); found {
			masked.WriteString(kdu.Mask)
			text = rest
		} else {
			masked.WriteString(words[0])
		}
	}
}

func (m *Masker) prepare() {
	forms := map[string]bool{}
	secrets, names := slices.Clone(m.told), slices.Collect(maps.Keys(m.names))
	for secret := range m.secrets {
		// A Secret often holds a user or database named like the release. What is part of an object's
		// name is public anyway, and masking it would hide which object an error is about.
		if !slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, secret) }) {
			secrets = append(secrets, secret)
		}
	}
	for _, secret := range secrets {
		if utf8.RuneCountInString(secret) < minLength {
			continue
		}
		quoted := strconv.Quote(secret)
		asJSON, _ := json.Marshal(secret)
		for _, form := range []string{
			secret, base64.StdEncoding.EncodeToString([]byte(secret)),
			quoted[1 : len(quoted)-1], string(asJSON[1 : len(asJSON)-1]), url.QueryEscape(secret), strings.ReplaceAll(secret, "'", "''"),
		} {
			forms[form] = true
		}
	}
	// Longest first, so that a secret that starts with another is masked whole.
	var pairs []string
	m.phrases = nil
	for _, form := range slices.SortedFunc(maps.Keys(forms), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		pairs = append(pairs, form, kdu.Mask)
		if words := strings.Fields(form); len(words) > 1 {
			m.phrases = append(m.phrases, words)
		}
	}
	m.replacer = strings.NewReplacer(pairs...)
}
