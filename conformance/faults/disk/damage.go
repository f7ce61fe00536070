package disk

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/crossmq/crossmq/internal/store"
)

// ErrNoBacklog says that no queue holds a message that could be damaged.
var ErrNoBacklog = errors.New("no disk queue holds a message")

// Damage is harm done to a queue at rest. Crossmq must deliver the messages before it, log it, and stop that queue.
// After Salvage it must deliver every other message, in order.
type Damage struct {
	// File and Offset are the place that was harmed.
	File   string
	Offset int64
	// Records is how many messages were destroyed, and Bytes is those as they were stored, bodies included.
	Records int
	Bytes   []byte

	named string // matches the place that crossmq should name
}

// segment is a file of a queue, with the records in it that have not left.
type segment struct {
	path    string
	start   int64
	records []store.Record
}

// FlipBit flips one bit of a waiting message. The process must have ended.
func (d *Disk) FlipBit(seed uint64) (Damage, error) {
	chance := rand.New(rand.NewPCG(seed, 1))
	seg, err := d.pickSegment(chance)
	if err != nil {
		return Damage{}, err
	}
	const headerSize = 21
	record := seg.records[chance.IntN(len(seg.records))]
	size := headerSize + int64(len(record.Data))
	start := record.To.Offset - size - seg.start
	damage := Damage{
		File: seg.path, Offset: start + chance.Int64N(size), Records: 1, Bytes: record.Data,
		named: fmt.Sprintf(`%s(,| is damaged at) offset %d:`, regexp.QuoteMeta(filepath.Base(seg.path)), start),
	}
	data, err := os.ReadFile(seg.path)
	if err != nil {
		return damage, err
	}
	data[damage.Offset] ^= 1 << chance.IntN(8)
	return damage, cmp.Or(os.WriteFile(seg.path, data, 0o600), d.begin())
}

// RemoveSegment deletes a file that holds waiting messages. The process must have ended.
func (d *Disk) RemoveSegment(seed uint64) (Damage, error) {
	seg, err := d.pickSegment(rand.New(rand.NewPCG(seed, 2)))
	if err != nil {
		return Damage{}, err
	}
	// The place is the end of the segment before, or else the queue's folder.
	damage := Damage{
		File: seg.path, Records: len(seg.records),
		named: regexp.QuoteMeta(filepath.Base(filepath.Dir(seg.path))) + `\S*(,| is damaged at) offset \d+: [^\n]*missing`,
	}
	for _, r := range seg.records {
		damage.Bytes = append(damage.Bytes, r.Data...)
	}
	return damage, cmp.Or(os.Remove(seg.path), d.begin())
}

func (d *Disk) pickSegment(chance *rand.Rand) (segment, error) {
	s, err := store.Open(d.dir, store.Options{})
	if err != nil {
		return segment{}, err
	}
	var all []segment
	for _, log := range s.Logs() {
		segments, readErr := d.waitingSegments(log)
		all, err = append(all, segments...), errors.Join(err, readErr)
	}
	if err = errors.Join(err, s.Close(), d.begin()); err != nil || len(all) == 0 {
		return segment{}, cmp.Or(err, ErrNoBacklog)
	}
	return all[chance.IntN(len(all))], nil
}

// waitingSegments reads a queue, whose files are named as docs/storage.md says.
func (d *Disk) waitingSegments(log *store.Log) (segments []segment, err error) {
	hash := sha256.Sum256([]byte(log.Name()))
	paths, err := filepath.Glob(filepath.Join(d.dir, "queues", fmt.Sprintf("*-%x", hash[:16]), "*.seg"))
	for _, path := range paths {
		seg := segment{path: path}
		_, nameErr := fmt.Sscanf(filepath.Base(path), "%x-%x.seg", new(uint64), &seg.start)
		segments, err = append(segments, seg), errors.Join(err, nameErr)
	}
	for i, next := 0, (store.Position{}); err == nil; {
		var records []store.Record
		if records, next, err = log.Read(nil, next, 1024); len(records) == 0 {
			break
		}
		for _, r := range records {
			for i+1 < len(segments) && segments[i+1].start < r.To.Offset {
				i++
			}
			segments[i].records = append(segments[i].records, r)
		}
	}
	return slices.DeleteFunc(segments, func(s segment) bool { return len(s.records) == 0 }), err
}

// Reported says whether a log or a command's output names the damaged file and offset.
func (d Damage) Reported(log string) bool { return regexp.MustCompile(d.named).MatchString(log) }

// Salvage runs `crossmq queue salvage`, and fails unless that reports this loss and no other.
func (d Damage) Salvage(binary, configPath string) error {
	out, err := exec.Command(binary, "queue", "salvage", "-c", configPath).CombinedOutput()
	if err != nil {
		return fmt.Errorf("queue salvage: %w\n%s", err, out)
	}
	lost := 0
	for line := range strings.Lines(string(out)) {
		if words := strings.Fields(line); len(words) > 3 && words[0] == "lost" {
			records, _ := strconv.Atoi(words[3]) // the sum is checked
			lost += records
		}
	}
	if lost != d.Records || !d.Reported(string(out)) {
		return fmt.Errorf("%d messages were destroyed in %s at offset %d, and queue salvage says:\n%s", d.Records, d.File, d.Offset, out)
	}
	return nil
}
