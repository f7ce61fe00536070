package store_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/crossmq/crossmq/internal/store"
)

// smallQuota gives segments of 4 KiB.
const smallQuota = 64 << 10

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, dir string, o store.Options) (*store.Store, *store.Log) {
	t.Helper()
	s, err := store.Open(dir, o)
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s, must(s.Log("q"))
}

// payload is a record that says which it is.
func payload(id int) []byte {
	return bytes.Repeat(binary.BigEndian.AppendUint32(nil, uint32(id)), 1+id*37%150)
}

func appendIDs(l *store.Log, first, n int) error {
	var b store.Batch
	for id := first; id < first+n; id++ {
		if err := b.Add(payload(id)); err != nil {
			return err
		}
	}
	b.Note("last", binary.BigEndian.AppendUint32(nil, uint32(first+n-1)))
	return l.Append(&b)
}

// fill appends and syncs the ids 1 to n, five to a batch.
func fill(t testing.TB, l *store.Log, n int) {
	t.Helper()
	for id := 1; id <= n; id += 5 {
		check(t, errors.Join(appendIDs(l, id, 5), l.Sync()))
	}
}

func readAll(l *store.Log) (all []store.Record, err error) {
	for next, n := (store.Position{}), -1; n < len(all) && err == nil; {
		n = len(all)
		all, next, err = l.Read(all, next, 1000)
	}
	return all, err
}

func ids(t testing.TB, records []store.Record) (ids []int) {
	t.Helper()
	for _, r := range records {
		id := int(binary.BigEndian.Uint32(r.Data))
		if !bytes.Equal(r.Data, payload(id)) {
			t.Fatalf("record %d is garbled", r.From.Seq)
		}
		ids = append(ids, id)
	}
	return ids
}

func lastNote(l *store.Log) int {
	if note := must(l.Note("last")); note != nil {
		return int(binary.BigEndian.Uint32(note))
	}
	return 0
}

func files(dir, pattern string) []string {
	return must(filepath.Glob(filepath.Join(dir, "*", pattern)))
}

func flip(t testing.TB, path string, offset int) {
	t.Helper()
	data := must(os.ReadFile(path))
	data[(offset+len(data))%len(data)] ^= 4
	check(t, os.WriteFile(path, data, 0o600))
}
