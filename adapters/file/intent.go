package file

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"os"
)

// intent is written to a hidden file, and synced, before each append. After a crash it shows exactly which bytes are
// an unfinished append of ours, so that nothing else is ever cut off. The hidden file is also the writers' lock.
type intent struct {
	Start, End int64
	// Check covers the bytes before Start, to tell the file from another of its name.
	Check uint32
}

// intentAt is past the byte that Windows locks.
const intentAt = 1

func intentName(name string) string { return "." + name + ".lock" }

// record returns what the hidden file holds: the intent, and the checksum of the text that it is about.
func (in intent) record(text []byte) []byte {
	record, _ := binary.Append(nil, binary.BigEndian, in)
	return binary.BigEndian.AppendUint32(record, crc32.ChecksumIEEE(text))
}

func checkBefore(f *os.File, end int64) (uint32, error) {
	const covered = 4096
	return checksum(f, max(0, end-covered), end)
}

func checksum(f *os.File, start, end int64) (uint32, error) {
	sum := crc32.NewIEEE()
	_, err := io.Copy(sum, io.NewSectionReader(f, start, end-start))
	return sum.Sum32(), err
}

// wholeSize returns the size of the file without any unfinished append that intents, which may be nil, describes.
func wholeSize(f, intents *os.File) (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	var in intent
	record := make([]byte, binary.Size(in)+crc32.Size)
	n, _ := intents.ReadAt(record, intentAt)
	sumAt, unreadable := binary.Decode(record[:n], binary.BigEndian, &in)
	if unreadable != nil || in.Start < 0 || info.Size() <= in.Start || info.Size() > in.End {
		return info.Size(), nil // an intent that is not whole was never acted on
	}
	// After a loss of power a file may have its new size and not its new bytes. An older release wrote no checksum.
	if info.Size() == in.End {
		if sum, err := checksum(f, in.Start, in.End); err != nil || n < len(record) || sum == binary.BigEndian.Uint32(record[sumAt:]) {
			return info.Size(), err
		}
	}
	check, err := checkBefore(f, in.Start)
	if check != in.Check {
		return info.Size(), err
	}
	return in.Start, err
}

// readableSize is wholeSize for a reader, which holds no lock. An append that ends between the look at the size and
// that at the intent would pass for whole at its half, so the answer must come twice.
func readableSize(f *os.File, root *os.Root, name string) (int64, error) {
	for last := int64(-1); ; {
		intents, _ := root.Open(intentName(name)) // most files have none
		size, err := wholeSize(f, intents)
		if _ = intents.Close(); err != nil || size == last {
			return size, err
		}
		last = size
	}
}
