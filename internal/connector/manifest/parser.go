package manifest

import (
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lru"
)

// Parser parses only the documents that it has not seen lately. Most of a revision's are those of the
// one before. It is safe for concurrent use.
type Parser struct {
	seen *lru.Cache[string, []Document]
}

// NewParser returns a parser that keeps about so much memory.
func NewParser(budget kdu.Bytes) Parser {
	return Parser{lru.New[string, []Document](budget)}
}

// Parse is the package's, but the objects are shared and must not be changed.
func (p Parser) Parse(text, source string) ([]Document, error) {
	return parse(text, source, func(raw []byte) ([]Document, error) {
		key := string(raw)
		if documents, ok := p.seen.Get(key); ok {
			return documents, nil
		}
		documents, err := parseOne(raw)
		if err == nil {
			size := len(key)
			for _, document := range documents {
				size += sizeOf(document.Body.Object)
			}
			p.seen.Put(key, documents, kdu.Bytes(size))
		}
		return documents, err
	})
}

// sizeOf estimates a value's memory, which YAML's aliases can make far larger than its text.
func sizeOf(value any) int {
	const slot, emptyMap = 32, 256
	size := slot
	switch value := value.(type) {
	case string:
		size += len(value)
	case []any:
		for _, item := range value {
			size += sizeOf(item)
		}
	case map[string]any:
		size += emptyMap
		for key, item := range value {
			size += len(key) + sizeOf(item)
		}
	}
	return size
}
