package store

import "fmt"

// Batch is records and notes that a log takes all together or not at all. The zero Batch is ready. It serves one
// goroutine, and copies what it is given.
type Batch struct {
	// Draining exempts the batch from the quota. It is for records that replace others in the store, which could
	// otherwise never leave a full one.
	Draining bool

	entries []byte
	notes   []byte
}

// Add adds a record.
func (b *Batch) Add(record []byte) error {
	return b.Encode(func(dst []byte) ([]byte, error) { return append(dst, record...), nil })
}

// Encode adds the record that encode appends to its argument. After an error the batch is as it was.
func (b *Batch) Encode(encode func(dst []byte) ([]byte, error)) error {
	start := len(b.entries)
	entries, err := encode(beginEntry(b.entries))
	if err != nil {
		return err
	}
	if err := checkSize(len(entries) - start - headerSize); err != nil {
		return err
	}
	endEntry(entries[start:], recordEntry)
	b.entries = entries
	return nil
}

// Note sets a small keyed value that stays with the log after its records have left. A nil value deletes the note.
// Keys that start with a zero byte are the log's own.
func (b *Batch) Note(key string, value []byte) { b.notes = appendChange(b.notes, key, value) }

// Size is the number of bytes in the batch.
func (b *Batch) Size() int { return len(b.entries) + len(b.notes) }

// Room is the number of bytes that the batch has memory for.
func (b *Batch) Room() int { return cap(b.entries) + cap(b.notes) }

// Reset makes the batch as new, keeping its memory.
func (b *Batch) Reset() { *b = Batch{entries: b.entries[:0], notes: b.notes[:0]} }

func checkSize(n int) error {
	if n > MaxRecord {
		return fmt.Errorf("the record is %d bytes, and the limit on disk is %d", n, MaxRecord)
	}
	return nil
}
