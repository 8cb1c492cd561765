// Package seal encrypts what is stored. docs/secrets.md has the format.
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

// KeyID names a key, and does not give it away.
type KeyID string

type key struct {
	id   KeyID
	aead cipher.AEAD
}

// Keys seals with its first key, and opens with any. The zero value has none, and seals nothing.
type Keys struct{ all []key }

// NewKey returns a line for a key file.
func NewKey() string { return base64.StdEncoding.EncodeToString(random(chacha20poly1305.KeySize)) }

func random(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data) // It never fails.
	return data
}

// Parse reads a key file: a key on each line, and comments from a '#'.
func Parse(file []byte) (keys Keys, err error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	if err != nil {
		return Keys{}, err
	}
	for i, line := range strings.Split(string(text), "\n") {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		secret, undecoded := base64.StdEncoding.DecodeString(line)
		aead, err := chacha20poly1305.NewX(secret)
		if undecoded != nil || err != nil {
			return Keys{}, fmt.Errorf("line %d is not 32 bytes in base64, as `kdumgr key` prints them", i+1)
		}
		hash := sha256.Sum256(slices.Concat([]byte(magic), secret))
		keys.all = append(keys.all, key{KeyID(fmt.Sprintf("%x", hash[:idLength/2])), aead})
	}
	if len(keys.all) == 0 {
		return Keys{}, errors.New("it has no key: `kdumgr key` prints one")
	}
	return keys, nil
}

// Current returns the key that seals, or nothing.
func (k Keys) Current() KeyID {
	if len(k.all) == 0 {
		return ""
	}
	return k.all[0].id
}

// KeyOf returns the key that data is sealed with, or nothing if it is plain.
func KeyOf(data []byte) KeyID {
	if !bytes.HasPrefix(data, []byte(magic)) || len(data) < nonceEnd {
		return ""
	}
	return KeyID(data[len(magic):headerEnd])
}

func (k Keys) find(id KeyID, place string) (cipher.AEAD, error) {
	if i := slices.IndexFunc(k.all, func(other key) bool { return other.id == id }); i >= 0 {
		return k.all[i].aead, nil
	}
	return nil, kdu.Errorf(kdu.WrongKey, "%s is sealed with the key %q, which this server does not have: add it to --key-file", place, id)
}

// Check returns WrongKey unless what a place has is plain, or sealed with one of the keys.
func (k Keys) Check(id KeyID, place string) (err error) {
	if id != "" {
		_, err = k.find(id, place)
	}
	return err
}

// Seal returns data that opens only for the same place. Without a key, that is the data itself.
func (k Keys) Seal(data []byte, place string) []byte {
	if len(k.all) == 0 {
		return data
	}
	nonce := random(chacha20poly1305.NonceSizeX)
	return k.all[0].aead.Seal(slices.Concat([]byte(magic), []byte(k.Current()), nonce), nonce, data, []byte(place))
}

// Open is the inverse of Seal. What is plain stays as it is.
func (k Keys) Open(data []byte, place string) ([]byte, error) {
	if KeyOf(data) == "" {
		return data, nil
	}
	aead, err := k.find(KeyOf(data), place)
	if err != nil {
		return nil, err
	}
	plain, err := aead.Open(nil, data[headerEnd:nonceEnd], data[nonceEnd:], []byte(place))
	if err != nil {
		return nil, kdu.Errorf(kdu.WrongKey, "%s does not open with its key: it was changed, or sealed for another place. Restore it from a backup", place)
	}
	return plain, nil
}
