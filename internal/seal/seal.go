// Package seal encrypts and authenticates secrets before they are stored. docs/secrets.md has the format.
package seal

import (
	"bytes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/crypto/chacha20poly1305"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kdumgr/kdumgr/internal/kdu"
)

const (
	magic     = "kdumgr-sealed-1 "
	idLength  = 16
	headerEnd = len(magic) + idLength
	nonceEnd  = headerEnd + chacha20poly1305.NonceSizeX
)

// KeyID identifies a key. It is derived from a hash of the key, and is not secret.
type KeyID string

type key struct {
	id   KeyID
	aead cipher.AEAD
}

// Keys seals with its first key, and opens with any of its keys. The zero value has no keys, and leaves data unsealed.
type Keys struct{ all []key }

// NewKey returns a random key, encoded as a line of a key file.
func NewKey() string { return base64.StdEncoding.EncodeToString(random(chacha20poly1305.KeySize)) }

func random(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data) // rand.Read never fails.
	return data
}

// Parse reads a key file, which has one key on each line. A '#' starts a comment. The file may start with a byte order
// mark, and may then be in UTF-16. An error never quotes the file.
func Parse(file []byte) (keys Keys, err error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	if err != nil {
		return Keys{}, err
	}
	for i, line := range strings.Split(string(text), "\n") {
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		parsed, err := parseKey(line)
		if err != nil {
			return Keys{}, fmt.Errorf("line %d is not a key of 32 bytes in base64: create a key with `kdumgr key`", i+1)
		}
		keys.all = append(keys.all, parsed)
	}
	if len(keys.all) == 0 {
		return Keys{}, errors.New("the file has no key: create one with `kdumgr key`")
	}
	return keys, nil
}

func parseKey(line string) (key, error) {
	secret, err := base64.StdEncoding.DecodeString(line)
	if err != nil {
		return key{}, err
	}
	aead, err := chacha20poly1305.NewX(secret)
	if err != nil {
		return key{}, err
	}
	hash := sha256.Sum256(slices.Concat([]byte(magic), secret))
	return key{id: KeyID(fmt.Sprintf("%x", hash[:idLength/2])), aead: aead}, nil
}

// Current returns the id of the key that seals, or "" if there are no keys.
func (k Keys) Current() KeyID {
	if len(k.all) == 0 {
		return ""
	}
	return k.all[0].id
}

// KeyOf returns the id of the key that data is sealed with, or "" if data is not sealed.
func KeyOf(data []byte) KeyID {
	if !bytes.HasPrefix(data, []byte(magic)) || len(data) < nonceEnd {
		return ""
	}
	return KeyID(data[len(magic):headerEnd])
}

func (k Keys) find(id KeyID, location string) (cipher.AEAD, error) {
	if i := slices.IndexFunc(k.all, func(other key) bool { return other.id == id }); i >= 0 {
		return k.all[i].aead, nil
	}
	return nil, kdu.Errorf(kdu.WrongKey,
		"%s is sealed with the key %q, which this server does not have: add that key to --key-file", location, id)
}

// Check returns WrongKey unless id is empty or names one of the keys. location names the sealed data in the error.
func (k Keys) Check(id KeyID, location string) error {
	if id == "" {
		return nil
	}
	_, err := k.find(id, location)
	return err
}

// Seal encrypts data with the current key. location says where the result will be stored, and Open needs the same
// location, so sealed data cannot be copied to another record or file. Without keys, Seal returns data unchanged.
func (k Keys) Seal(data []byte, location string) []byte {
	if len(k.all) == 0 {
		return data
	}
	nonce := random(chacha20poly1305.NonceSizeX)
	return k.all[0].aead.Seal(slices.Concat([]byte(magic), []byte(k.Current()), nonce), nonce, data, []byte(location))
}

// Open decrypts what Seal returned for the same location. Data that is not sealed is returned unchanged.
func (k Keys) Open(data []byte, location string) ([]byte, error) {
	if KeyOf(data) == "" {
		return data, nil
	}
	aead, err := k.find(KeyOf(data), location)
	if err != nil {
		return nil, err
	}
	plain, err := aead.Open(nil, data[headerEnd:nonceEnd], data[nonceEnd:], []byte(location))
	if err != nil {
		return nil, kdu.Errorf(kdu.WrongKey,
			"cannot decrypt %s, because it was modified or copied from elsewhere: restore it from a backup", location)
	}
	return plain, nil
}
