// Command protect is a send and receive exit that encrypts with AES-GCM and signs with Ed25519.
// Its data string is the path of a policy file: see docs/exits.md.
//
// Protected bytes are the magic, the ids of the encrypting and the signing key (each a length byte and the id, which
// is empty if that step is left out), the content, and the signature of all before it. Encrypted content is a nonce,
// the ciphertext and a tag that covers the ids too.
package main

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"

	"github.com/crossmq/crossmq/exits"
)

const magic = "CMQP\x01"

var errCutShort = errors.New("the protected data is cut short")

func main() { exits.Serve(newExit()) }

func newExit() exits.Exit {
	var p policy
	return exits.Exit{Start: p.load, Send: p.protect, Receive: p.unprotect}
}

func (p *policy) protect(data []byte) ([]byte, error) {
	if p.Policy != apply {
		return data, nil
	}
	if p.EncryptWith == "" && len(p.Keys) > 0 || p.EncryptWith == "" && p.SignWith == "" {
		return nil, exits.Stop("to send, the policy needs sign_with or encrypt_with, and the latter if it has keys")
	}
	out := []byte(magic)
	for _, id := range []string{p.EncryptWith, p.SignWith} {
		out = append(append(out, byte(len(id))), id...)
	}
	if p.EncryptWith != "" {
		out = p.ciphers[p.EncryptWith].Seal(out, nil, data, bytes.Clone(out))
	} else {
		out = append(out, data...)
	}
	if p.SignWith != "" {
		out = append(out, ed25519.Sign(p.signer, out)...)
	}
	return out, nil
}

func (p *policy) unprotect(data []byte) ([]byte, error) {
	rest, protected := bytes.CutPrefix(data, []byte(magic))
	switch {
	case p.Policy == pass, p.Policy == remove && !protected:
		return data, nil
	case !protected:
		return nil, errors.New("the policy requires protection, and the data has none")
	}
	var ids [2]string
	for i := range ids {
		if len(rest) == 0 || len(rest) <= int(rest[0]) {
			return nil, errCutShort
		}
		end := 1 + int(rest[0])
		ids[i], rest = string(rest[1:end]), rest[end:]
	}
	keyID, signerID, header := ids[0], ids[1], data[:len(data)-len(rest)]

	// Whatever the policy has keys for is required, so that nobody can strip a step.
	if signerID != "" || len(p.Trusted) > 0 {
		if len(rest) < ed25519.SignatureSize {
			return nil, errCutShort
		}
		key, signed := p.Trusted[signerID], len(data)-ed25519.SignatureSize
		if key == nil || !ed25519.Verify(ed25519.PublicKey(key), data[:signed], data[signed:]) {
			return nil, fmt.Errorf("no valid signature by a trusted key (signer %.40q)", signerID)
		}
		rest = data[len(header):signed]
	}
	if keyID == "" && len(p.Keys) == 0 && signerID != "" {
		return rest, nil
	}
	if p.ciphers[keyID] == nil {
		return nil, fmt.Errorf("not encrypted with a known key (key %.40q)", keyID)
	}
	return p.ciphers[keyID].Open(nil, nil, rest, header)
}
