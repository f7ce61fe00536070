package main

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"os"

	"github.com/crossmq/crossmq/conformance/bench/bare/job"
)

// store syncs each batch to a file before it acknowledges it. It hands the messages on from memory, and never reads the file.
func store(j job.Job, in <-chan batch, out chan<- batch) {
	file, castagnoli := must(os.Create("messages")), crc32.MakeTable(crc32.Castagnoli)
	var records []byte
	var recent recentKeys
	for {
		items, acknowledge := gather(in, j.Batch)
		fresh := items[:0]
		for _, m := range items {
			start := len(records)
			m.headers(func(name, value string) { records = appendCounted(appendCounted(records, name), value) })
			if records = appendCounted(records, asString(m.body)); j.Keyed {
				sum := sha256.Sum256(records[start:])
				if !recent.add([16]byte(sum[:])) {
					records = records[:start]
					continue
				}
				records = append(records, sum[:16]...)
			}
			fresh = append(fresh, m)
		}
		records = binary.BigEndian.AppendUint32(records, crc32.Checksum(records, castagnoli))
		must(file.Write(records))
		check(file.Sync())
		acknowledge()
		records = records[:0]
		out <- batch{fresh, func(bool) {}}
	}
}

func appendCounted(dst []byte, s string) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(s))), s...)
}

// recentKeys remembers as many as crossmq does by default.
type recentKeys struct {
	seen map[[16]byte]bool
	ring [][16]byte
	next int
}

// add reports whether the key is new.
func (r *recentKeys) add(key [16]byte) bool {
	if r.seen == nil {
		r.seen, r.ring = map[[16]byte]bool{}, make([][16]byte, 100_000)
	}
	if r.seen[key] {
		return false
	}
	delete(r.seen, r.ring[r.next])
	r.seen[key], r.ring[r.next], r.next = true, key, (r.next+1)%len(r.ring)
	return true
}
