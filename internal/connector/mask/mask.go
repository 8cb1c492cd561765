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
	// Namespace is the namespace of the documents that name none. Set it before the first call.
	Namespace string

	mu sync.Mutex
	// secretData has the values in the data of Secrets.
	secretData map[string]bool
	// sensitiveValues are the values that a caller has marked as sensitive.
	sensitiveValues []string
	// objects has all the objects that AddSecrets has seen, not only the Secrets.
	objects map[kube.Ref]bool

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
		m.secretData, m.objects = map[string]bool{}, map[kube.Ref]bool{}
	}
	countBefore := len(m.secretData) + len(m.objects)
	for _, document := range documents {
		m.objects[document.UnresolvedRef()] = true
		if !isSecret(document.Body) {
			continue
		}
		for _, value := range decodedValues(document.Body) {
			m.secretData[value] = true
			m.secretData[strings.TrimSpace(value)] = true
		}
	}
	if len(m.secretData)+len(m.objects) != countBefore {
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
	replacements := map[string]string{}
	for _, mention := range m.mentionsWithAnyOf(forms) {
		replacements[mention] = mention
	}
	for form := range forms {
		replacements[form] = kdu.Mask
	}
	// The longest text comes first, so that a secret that starts with another secret is masked whole.
	longestFirst := slices.SortedFunc(maps.Keys(replacements), func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	m.phrases = nil
	for _, text := range longestFirst {
		pairs = append(pairs, text, replacements[text])
		if words := strings.Fields(text); len(words) > 1 && forms[text] {
			m.phrases = append(m.phrases, words)
		}
	}
	m.replacer = strings.NewReplacer(pairs...)
}

// mentionsWithAnyOf returns the ways in which messages name the known objects, as in "Deployment core/amf", as far as those contain
// one of the texts. Such a mention stays unmasked, or a failure would not say which object it is about.
func (m *Masker) mentionsWithAnyOf(texts map[string]bool) (mentions []string) {
	for object := range m.objects {
		inNamespace := object
		inNamespace.Namespace = cmp.Or(object.Namespace, m.Namespace)
		for _, mention := range []string{object.String(), inNamespace.String()} {
			for text := range texts {
				if strings.Contains(mention, text) {
					mentions = append(mentions, mention)
					break
				}
			}
		}
	}
	return mentions
}

// secretsToMask returns the secrets that are searched for in text.
func (m *Masker) secretsToMask() []string {
	secrets, objects := slices.Clone(m.sensitiveValues), slices.Collect(maps.Keys(m.objects))
	for secret := range m.secretData {
		// A Secret often holds a user name or a database name that equals the release's name. Part of an object's name is public
		// anyway, and masking it would hide which object an error is about.
		if !slices.ContainsFunc(objects, func(object kube.Ref) bool { return strings.Contains(object.Name, secret) }) {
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
