package kafka

import "slices"

// worthLending is the size from which a value is sent from where it lies.
const worthLending = 16 << 10

// outgoing is the bytes of a request. Large values are not copied into it.
type outgoing struct {
	own   []byte
	loans []loan
}

// loan is a value that stands before own[at].
type loan struct {
	at    int
	value []byte
}

// since returns the bytes from own[start] on.
func (o *outgoing) since(start int) (pieces [][]byte) {
	for _, l := range o.loansAfter(start) {
		pieces, start = append(pieces, o.own[start:l.at], l.value), l.at
	}
	return append(pieces, o.own[start:])
}

// sizeSince counts the bytes from own[start] on.
func (o *outgoing) sizeSince(start int) int {
	size := len(o.own) - start
	for _, l := range o.loansAfter(start) {
		size += len(l.value)
	}
	return size
}

// cut removes the bytes from own[start] on.
func (o *outgoing) cut(start int) {
	gone := o.loansAfter(start)
	clear(gone)
	o.own, o.loans = o.own[:start], o.loans[:len(o.loans)-len(gone)]
}

func (o *outgoing) loansAfter(start int) []loan {
	i, _ := slices.BinarySearchFunc(o.loans, start+1, func(l loan, at int) int { return l.at - at })
	return o.loans[i:]
}
