package wire

// Outbox gathers what one write takes. It serves one goroutine at a time.
type Outbox struct {
	Frames []Frame
	// Spent is the chunks to release after the write.
	Spent []Chunk
	size  int
}

// Add queues a frame.
func (o *Outbox) Add(f Frame) {
	o.Frames, o.size = append(o.Frames, f), o.size+len(f.Payload)+len(f.Tail)
}

// Full reports whether it is time to write.
func (o *Outbox) Full() bool { return o.size >= 2*MaxPayload }

// Reset follows the write.
func (o *Outbox) Reset() {
	for i := range o.Spent {
		o.Spent[i].release()
	}
	clear(o.Frames)
	clear(o.Spent)
	o.Frames, o.Spent, o.size = o.Frames[:0], o.Spent[:0], 0
}
