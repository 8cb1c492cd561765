package manifest

import (
	"github.com/kdumgr/kdumgr/internal/kdu"
	"github.com/kdumgr/kdumgr/internal/lru"
)

// Parser caches parsed documents by their text, because most documents of a revision are the same as in the previous one.
// It is safe for concurrent use.
type Parser struct {
	cache *lru.Cache[string, []Document]
}

// NewParser returns a parser whose cache takes about as much memory as the budget.
func NewParser(budget kdu.Bytes) Parser {
	return Parser{lru.New[string, []Document](budget)}
}

// Parse is like the function Parse, but the returned objects are shared with the cache and must not be modified.
func (p Parser) Parse(text, source string) ([]Document, error) {
	return parse(text, source, func(raw []byte) ([]Document, error) {
		key := string(raw)
		if documents, ok := p.cache.Get(key); ok {
			return documents, nil
		}
		documents, err := parseDocument(raw)
		if err != nil {
			return nil, err
		}
		size := len(key)
		for _, document := range documents {
			size += sizeOf(document.Body.Object)
		}
		p.cache.Put(key, documents, kdu.Bytes(size))
		return documents, nil
	})
}

// sizeOf estimates the memory that a value takes. YAML aliases can make that far more than the size of the text.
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
