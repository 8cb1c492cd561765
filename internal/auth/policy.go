package auth

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

// Policy is the content of a policy file. It does not change once it is parsed.
type Policy struct {
	Issuers []*issuer
	Callers []callerEntry
}

// callerEntry describes one caller, or all the members of an OIDC group.
type callerEntry struct {
	Name        string
	Certificate string
	TokenHash   string `yaml:"token_sha256"`
	OIDC        oidcIdentity
	Grants      []grant
}

type oidcIdentity struct {
	Issuer, Subject, Group string
}

var (
	callerName     = regexp.MustCompile(`^[A-Za-z0-9][-A-Za-z0-9._@]{0,127}$`)
	clusterPattern = regexp.MustCompile(`^[-A-Za-z0-9._*]+$`)
	tokenHash      = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// HashToken returns a token's token_sha256, for a policy file.
func HashToken(token string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(token))) }

// LoadPolicy reads a policy file, and follows changes to it.
func LoadPolicy(log *slog.Logger, path string) (*Reloader[*Policy], error) {
	return newReloader(log, []string{path}, func(contents [][]byte) (*Policy, error) { return ParsePolicy(contents[0], log) })
}

// ParsePolicy reads the text of a policy file. It refuses anything that it would otherwise have to ignore,
// such as an unknown field or a second document.
func ParsePolicy(text []byte, log *slog.Logger) (*Policy, error) {
	p := &Policy{}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	err := decoder.Decode(p)
	if errors.Is(err, io.EOF) {
		return nil, errors.New("the policy is empty: to let nobody in, write `callers: []`")
	}
	if err != nil {
		return nil, err
	}
	if !errors.Is(decoder.Decode(&yaml.Node{}), io.EOF) {
		return nil, errors.New("the policy goes on after its first document: merge the YAML documents into one")
	}

	for i, issuer := range p.Issuers {
		if err := issuer.setUp(log); err != nil {
			return nil, fmt.Errorf("issuers[%d]: %w", i, err)
		}
	}
	used := map[uniqueValue]bool{}
	for i := range p.Callers {
		entry := &p.Callers[i]
		entry.TokenHash = strings.ToLower(entry.TokenHash)
		if err := p.checkEntry(entry); err != nil {
			return nil, fmt.Errorf("callers[%d]: %w", i, err)
		}
		for _, unique := range []uniqueValue{{"name", entry.Name}, {"certificate", entry.Certificate}, {"token_sha256", entry.TokenHash}} {
			if unique.value != "" && used[unique] {
				return nil, fmt.Errorf("callers[%d]: an earlier caller has the same %s", i, unique.field)
			}
			used[unique] = true
		}
	}
	return p, nil
}

// uniqueValue is the value of a field that no two callers may share.
type uniqueValue struct {
	field, value string
}

func (p *Policy) checkEntry(entry *callerEntry) error {
	oidc := entry.OIDC
	hasSubjectOrGroup := (oidc.Subject == "") != (oidc.Group == "")
	switch {
	case !callerName.MatchString(entry.Name):
		return fmt.Errorf("invalid name %q: use up to 128 letters, digits, '.', '_', '-' and '@', starting with a letter or digit", entry.Name)
	case entry.Name == kdu.Anonymous:
		return fmt.Errorf("the name %q is reserved for servers without a policy", entry.Name)
	case entry.Certificate == "" && entry.TokenHash == "" && oidc.Issuer == "":
		return errors.New("the caller has no way to authenticate: set certificate, token_sha256 or oidc.issuer")
	case entry.TokenHash != "" && !tokenHash.MatchString(entry.TokenHash):
		return errors.New("token_sha256 must be the 64 hexadecimal digits that `kdumgr token` prints, not the token")
	case oidc != oidcIdentity{} && (p.findIssuer(oidc.Issuer) == nil || !hasSubjectOrGroup):
		return errors.New("oidc needs an issuer that is the url of one of `issuers`, and either a subject or a group")
	}
	isInvalid := func(pattern string) bool { return !clusterPattern.MatchString(pattern) }
	for _, g := range entry.Grants {
		if g.Role == 0 || len(g.Clusters) == 0 || slices.ContainsFunc(g.Clusters, isInvalid) {
			return errors.New("each grant needs a role and clusters: a list of cluster ids, in which * stands for any text")
		}
	}
	return nil
}

// findIssuer returns the policy's issuer with a URL, or nil.
func (p *Policy) findIssuer(url string) *issuer {
	for _, issuer := range p.Issuers {
		if issuer.URL == url {
			return issuer
		}
	}
	return nil
}
