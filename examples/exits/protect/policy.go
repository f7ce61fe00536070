package main

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ed25519"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
)

// The policies, after IBM MQ's SPLPROT.
const (
	apply  = "apply"  // protect what is sent; require protection of what is received, and remove it
	remove = "remove" // remove protection from what is received, if it has any
	pass   = "pass"   // change nothing
)

type policy struct {
	Policy      string         `json:"policy"`
	Keys        map[string]key `json:"keys"`
	EncryptWith string         `json:"encrypt_with"`
	Trusted     map[string]key `json:"trusted"`
	SignWith    string         `json:"sign_with"`
	SigningKey  key            `json:"signing_key"`

	ciphers map[string]cipher.AEAD
	signer  ed25519.PrivateKey
}

// key is an AES-256 key, or an Ed25519 seed or public key.
type key []byte

func (k *key) UnmarshalText(text []byte) (err error) {
	if *k, err = hex.AppendDecode(nil, text); err != nil || len(*k) != 32 {
		return errors.New("a key must be 64 hexadecimal digits")
	}
	return nil
}

func (p *policy) load(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(text, []byte("\uFEFF"))))
	decoder.DisallowUnknownFields()
	*p = policy{Policy: apply, ciphers: map[string]cipher.AEAD{}}
	if err = decoder.Decode(p); err == nil {
		err = p.prepare()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (p *policy) prepare() error {
	switch {
	case p.Policy != apply && p.Policy != remove && p.Policy != pass:
		return errors.New("policy must be apply, remove or pass")
	case p.Policy != pass && len(p.Keys)+len(p.Trusted)+len(p.SigningKey) == 0:
		return errors.New("there is no key")
	case p.EncryptWith != "" && p.Keys[p.EncryptWith] == nil:
		return errors.New("encrypt_with is not among the keys")
	case (p.SignWith == "") != (p.SigningKey == nil):
		return errors.New("sign_with and signing_key go together")
	case max(len(p.EncryptWith), len(p.SignWith)) > math.MaxUint8:
		return errors.New("an id is longer than 255 bytes")
	}
	if p.SigningKey != nil {
		p.signer = ed25519.NewKeyFromSeed(p.SigningKey)
		fmt.Printf("signing as %q, with the public key %x\n", p.SignWith, p.signer.Public())
	}
	for id, key := range p.Keys {
		block, err := aes.NewCipher(key)
		if err == nil {
			p.ciphers[id], err = cipher.NewGCMWithRandomNonce(block)
		}
		if err != nil {
			return fmt.Errorf("key %q: %w", id, err)
		}
	}
	return nil
}
