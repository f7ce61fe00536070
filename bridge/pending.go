package bridge

import "encoding/binary"

// request is one that has been sent on.
type request struct {
	token    token
	answered bool
	deadline int64
	page     uint64 // of the ledger, or 0
}

// pending holds requests in two lists, each from the oldest to the newest. It does so in numbered slots without
// pointers: tracing a hundred thousand requests would cost the collector more than forwarding them does.
type pending struct {
	byHead map[uint64]int32 // by the start of the token, which is as good as random
	blocks []*[slotsInBlock]slot
	used   int32
	free   []int32
	long   map[int32][]byte // the askers that fit no slot
}

const slotsInBlock = 256

// The first two slots are the heads of the lists, which are rings.
const (
	waitingList int32 = iota
	answeredList
)

type slot struct {
	request
	older, newer int32
	size         uint8
	asker        [143]byte
}

func newPending() pending {
	p := pending{byHead: map[uint64]int32{}, long: map[int32][]byte{}}
	for range 2 {
		head := p.newSlot()
		p.at(head).older, p.at(head).newer = head, head
	}
	return p
}

func (p *pending) at(n int32) *slot { return &p.blocks[n/slotsInBlock][n%slotsInBlock] }

func (p *pending) newSlot() (n int32) {
	if last := len(p.free) - 1; last >= 0 {
		n, p.free = p.free[last], p.free[:last]
		return n
	}
	if p.used%slotsInBlock == 0 {
		p.blocks = append(p.blocks, new([slotsInBlock]slot))
	}
	p.used++
	return p.used - 1
}

// insert copies the packed asker. The token's head must be new.
func (p *pending) insert(r request, asker []byte) int32 {
	n := p.newSlot()
	s := p.at(n)
	if s.request, s.size = r, 0; len(asker) > len(s.asker) {
		p.long[n] = append([]byte(nil), asker...)
	} else {
		s.size = uint8(copy(s.asker[:], asker))
	}
	p.byHead[r.token.head()] = n
	p.link(n)
	return n
}

func (t *token) head() uint64 { return binary.LittleEndian.Uint64(t[:]) }

// slotOf tries the oldest waiting request first: most answers come in order, and the map is too large for the cache.
func (p *pending) slotOf(t token) (n int32, known bool) {
	if n = p.oldest(waitingList); n == waitingList || p.at(n).token != t {
		n = p.byHead[t.head()]
	}
	return n, n != waitingList && p.at(n).token == t
}

// askerAt is valid until the request is removed.
func (p *pending) askerAt(n int32) []byte {
	if s := p.at(n); s.size > 0 {
		return s.asker[:s.size]
	}
	return p.long[n]
}

func (p *pending) remove(n int32) {
	p.unlink(n)
	delete(p.byHead, p.at(n).token.head())
	delete(p.long, n)
	p.free = append(p.free, n)
}

func (p *pending) markAnswered(n int32) {
	p.unlink(n)
	p.at(n).answered = true
	p.link(n)
}

// oldest returns the list's own number if it is empty.
func (p *pending) oldest(list int32) int32 { return p.at(list).newer }

func (p *pending) link(n int32) {
	s, list := p.at(n), waitingList
	if s.answered {
		list = answeredList
	}
	s.older, s.newer = p.at(list).older, list
	p.at(s.older).newer, p.at(list).older = n, n
}

func (p *pending) unlink(n int32) {
	s := p.at(n)
	p.at(s.older).newer, p.at(s.newer).older = s.newer, s.older
}
