package servers

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"sync"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

// Remembered is how many of the most recently used assignments are sure to be kept. At most twice as many are.
const Remembered = 100_000

type digest [16]byte

func digestOf(name string) digest {
	sum := sha256.Sum256([]byte(name))
	return digest(sum[:len(digest{})])
}

func requestDigest(replyAddress string, id message.Value) digest {
	return digestOf(replyAddress + "\x00" + id.Text())
}

// assignments ties names to servers, on disk if there is one. Its user holds the lock from load to save.
type assignments struct {
	prefix  string
	servers map[string]*server
	ledger  func() (bridge.Ledger, error) // or nil

	sync.Mutex
	young, old map[digest]*server // nil until loaded
	unsaved    map[string][]byte
}

// load reads the ledger, once. It forgets the assignments to servers that have left the list, and counts them.
func (a *assignments) load() (orphans int, err error) {
	if a.young != nil {
		return 0, nil
	}
	stored := map[digest]*server{}
	if a.unsaved = map[string][]byte{}; a.ledger != nil {
		ledger, err := a.ledger()
		if err != nil {
			return 0, err
		}
		err = ledger.Each(func(key string, id []byte) error {
			text, ours := strings.CutPrefix(key, a.prefix)
			name, _ := hex.DecodeString(text)
			if s := a.servers[string(id)]; ours && s != nil && len(name) == len(digest{}) {
				stored[digest(name)] = s
			} else if ours {
				a.unsaved[key] = nil
			}
			return nil
		})
		if err != nil {
			return 0, err
		}
	}
	a.old, a.young = stored, map[digest]*server{}
	return len(a.unsaved), nil
}

// inherit stands in for load where there is no ledger. It takes both locks itself.
func (a *assignments) inherit(before *assignments) {
	before.Lock()
	defer before.Unlock()
	a.Lock()
	defer a.Unlock()
	listed := func(generation map[digest]*server) map[digest]*server {
		kept := map[digest]*server{}
		for name, s := range generation {
			if s = a.servers[s.id]; s != nil {
				kept[name] = s
			}
		}
		return kept
	}
	a.old, a.young = listed(before.old), listed(before.young)
}

// get returns the name's server, or nil.
func (a *assignments) get(name digest) *server {
	s := a.young[name]
	if s == nil {
		if s = a.old[name]; s != nil {
			a.keep(name, s)
		}
	}
	return s
}

func (a *assignments) put(name digest, s *server) {
	a.keep(name, s)
	a.note(name, []byte(s.id))
}

func (a *assignments) keep(name digest, s *server) {
	delete(a.old, name)
	if a.young[name] = s; len(a.young) < Remembered {
		return
	}
	for unused := range a.old {
		a.note(unused, nil)
	}
	a.old, a.young = a.young, map[digest]*server{}
}

func (a *assignments) note(name digest, id []byte) {
	if a.ledger != nil {
		a.unsaved[a.prefix+hex.EncodeToString(name[:])] = id
	}
}

// save returns when every assignment is safe.
func (a *assignments) save() error {
	if len(a.unsaved) == 0 {
		return nil
	}
	ledger, err := a.ledger()
	if err == nil {
		err = ledger.Write(a.unsaved)
	}
	if err == nil {
		clear(a.unsaved)
	}
	return err
}
