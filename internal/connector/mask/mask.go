// Package mask hides sensitive values and the data of a release's Secrets in replies, errors and logs.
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

// minLength is the length, in characters, of the shortest secret that is searched for in text. Shorter secrets, such as "true"
// or "8080", would match too much that is not secret.
const minLength = 6

var secretFields = []string{"data", "stringData"}

// Masker replaces the secrets that were added to it with kdu.Mask. The zero value is ready to use. It is safe for concurrent use.
type Masker struct {
	mu sync.Mutex
	// secretData has the values in the data of Secrets.
	secretData map[string]bool
	// sensitiveValues are the values that a caller has marked as sensitive.
	sensitiveValues []string
	// objectNames has the names of all the objects that AddSecrets has seen, not only of the Secrets.
	objectNames map[string]bool

	// replacer and phrases are built from the fields above. replacer is nil when they have to be built again.
	replacer *strings.Replacer
	// phrases has the words of each encoded secret that contains white space.
	phrases [][]string
}

func isSecret(object *kube.Object) bool {
	return object.GroupVersionKind().GroupKind() == kube.Secrets.GroupKind()
}

// AddSecrets adds the data of the Secrets among the documents. A value that is part of any document's name is not masked in text.
func (m *Masker) AddSecrets(documents []manifest.Document) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.secretData == nil {
		m.secretData, m.objectNames = map[string]bool{}, map[string]bool{}
	}
	countBefore := len(m.secretData) + len(m.objectNames)
	for _, document := range documents {
		m.objectNames[document.Body.GetName()] = true
		if !isSecret(document.Body) {
			continue
		}
		for _, value := range decodedValues(document.Body) {
			m.secretData[value] = true
			m.secretData[strings.TrimSpace(value)] = true
		}
	}
	if len(m.secretData)+len(m.objectNames) != countBefore {
		m.replacer = nil
	}
}

// decodedValues returns the values of a Secret's data and stringData. Data that is not valid base64 is returned as it is.
func decodedValues(secret *kube.Object) []string {
	var values []string
	for _, field := range secretFields {
		entries, _ := secret.Object[field].(map[string]any)
		for _, entry := range entries {
			value, _ := entry.(string)
			if decoded, err := base64.StdEncoding.DecodeString(value); field == "data" && err == nil {
				value = string(decoded)
			}
			values = append(values, value)
		}
	}
	return values
}

// AddValues adds sensitive values, which need not be in any Secret.
func (m *Masker) AddValues(values ...string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.replacer = nil
	for _, value := range values {
		m.sensitiveValues = append(m.sensitiveValues, value, strings.TrimSpace(value))
	}
}

// Text masks every occurrence of a secret: plain, in base64, or escaped for quotes, JSON or a URL. It also finds a secret whose
// lines were indented or folded.
func (m *Masker) Text(text string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.replacer == nil {
		m.buildReplacer()
	}
	for _, words := range m.phrases {
		text = maskPhrase(text, words)
	}
	return m.replacer.Replace(text)
}

// maskPhrase masks each occurrence of the words in sequence, with any white space between them.
func maskPhrase(text string, words []string) string {
	var masked strings.Builder
	for {
		before, afterFirstWord, found := strings.Cut(text, words[0])
		if !found {
			return masked.String() + text
		}
		masked.WriteString(before)
		if afterPhrase, ok := cutWords(afterFirstWord, words[1:]); ok {
			masked.WriteString(kdu.Mask)
			text = afterPhrase
		} else {
			masked.WriteString(words[0])
			text = afterFirstWord
		}
	}
}

// cutWords returns the text after the words, if the text starts with them. It skips any white space before each word.
func cutWords(text string, words []string) (rest string, ok bool) {
	for _, word := range words {
		text, ok = strings.CutPrefix(strings.TrimLeftFunc(text, unicode.IsSpace), word)
		if !ok {
			return "", false
		}
	}
	return text, true
}

func (m *Masker) buildReplacer() {
	forms := map[string]bool{}
	for _, secret := range m.secretsToMask() {
		for _, form := range encodedForms(secret) {
			forms[form] = true
		}
	}
	// The longest form comes first, so that a secret that starts with another secret is masked whole.
	longestFirst := slices.SortedFunc(maps.Keys(forms), func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var replacements []string
	m.phrases = nil
	for _, form := range longestFirst {
		replacements = append(replacements, form, kdu.Mask)
		if words := strings.Fields(form); len(words) > 1 {
			m.phrases = append(m.phrases, words)
		}
	}
	m.replacer = strings.NewReplacer(replacements...)
}

// secretsToMask returns the secrets that are searched for in text.
func (m *Masker) secretsToMask() []string {
	secrets, names := slices.Clone(m.sensitiveValues), slices.Collect(maps.Keys(m.objectNames))
	for secret := range m.secretData {
		// A Secret often holds a user name or a database name that equals the release's name. Part of an object's name is public
		// anyway, and masking it would hide which object an error is about.
		if !slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, secret) }) {
			secrets = append(secrets, secret)
		}
	}
	return slices.DeleteFunc(secrets, func(secret string) bool { return utf8.RuneCountInString(secret) < minLength })
}

// encodedForms returns the ways in which a template or an error message may write a secret.
func encodedForms(secret string) []string {
	quoted := strconv.Quote(secret)
	asJSON, _ := json.Marshal(secret)
	return []string{
		secret,
		base64.StdEncoding.EncodeToString([]byte(secret)),
		quoted[1 : len(quoted)-1],
		string(asJSON[1 : len(asJSON)-1]),
		url.QueryEscape(secret),
		strings.ReplaceAll(secret, "'", "''"), // In single-quoted YAML.
	}
}
