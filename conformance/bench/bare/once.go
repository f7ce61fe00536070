package main

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"os"

	"github.com/crossmq/crossmq/conformance/bench/bare/job"
)

// storeOnce does the least for a source with no positions. It hashes each message, drops one that is among the last
// keys, and syncs the others to a file before it acknowledges them. It hands them on from memory, and never reads the file.
func storeOnce(j job.Job, in <-chan batch, out chan<- batch) {
	const remembered = 100_000
	file, castagnoli := must(os.Create("messages")), crc32.MakeTable(crc32.Castagnoli)
	seen, ring, count := map[[16]byte]bool{}, make([][16]byte, remembered), 0
	var records []byte
	for {
		items, acknowledge := gather(in, j.Batch/underWay)
		fresh := items[:0]
		for _, m := range items {
			start := len(records)
			m.headers(func(name, value string) { records = appendCounted(appendCounted(records, name), value) })
			records = appendCounted(records, asString(m.body))
			sum := sha256.Sum256(records[start:])
			key := [16]byte(sum[:])
			if seen[key] {
				records = records[:start]
				continue
			}
			delete(seen, ring[count%remembered])
			seen[key], ring[count%remembered], count = true, key, count+1
			records, fresh = append(records, key[:]...), append(fresh, m)
		}
		must(file.Write(binary.BigEndian.AppendUint32(records, crc32.Checksum(records, castagnoli))))
		check(file.Sync())
		acknowledge()
		records = records[:0]
		out <- batch{fresh, func(bool) {}}
	}
}

func appendCounted(dst []byte, s string) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(s))), s...)
}
