package config

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// stamps holds how each of some files looked, with nil for one that was not there. Links are followed, so a file
// that is renamed over, or reached through a link that is swapped, looks different.
type stamps map[string]fs.FileInfo

// note must come before the file is read. It reports whether that is a plain file, and ignores a pipe or a device.
func (s stamps) note(path string) (plain bool) {
	info, _ := os.Stat(path)
	if info != nil && !info.Mode().IsRegular() {
		return false
	}
	if _, noted := s[path]; !noted {
		s[path] = info
	}
	return info != nil
}

// noteMade is for a file that we may have made ourselves, which is no change.
func (s stamps) noteMade(path string) {
	if was, noted := s[path]; noted && was == nil {
		s[path], _ = os.Stat(path)
	}
}

// changed returns a file that no longer looks the same, or "".
func (s stamps) changed() string {
	for path, was := range s {
		is, _ := os.Stat(path)
		if was == nil && is == nil {
			continue
		}
		if was == nil || is == nil || !os.SameFile(was, is) || was.Size() != is.Size() || was.Mode() != is.Mode() || !was.ModTime().Equal(is.ModTime()) {
			return path
		}
	}
	return ""
}

// afresh returns how the same files look now.
func (s stamps) afresh() stamps {
	now := stamps{}
	for path := range s {
		now[path], _ = os.Stat(path)
	}
	return now
}

// contentDigest returns "" for a file that cannot be read, which whoever needs it reports.
func contentDigest(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, io.LimitReader(file, maxFileSize)); err != nil {
		return ""
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}
