package store

import (
	"bytes"
	"maps"
	"slices"
	"strings"
)

const notesFile = "notes"

// checkpoint syncs the log and moves its fresh notes to the table. No sync may be running.
func (l *Log) checkpoint() error {
	if l.tail != nil {
		if err := l.syncTail(); err != nil {
			return err
		}
	}
	for _, key := range slices.Sorted(maps.Keys(l.freshNotes)) {
		if err := l.notes.change(key, l.freshNotes[key]); err != nil {
			return err
		}
	}
	if err := l.syncNotes(); err != nil {
		return err
	}
	l.freshNotes, l.noted = nil, l.end
	return nil
}

func (l *Log) syncNotes() error {
	if err := l.notes.Sync(); err != nil {
		return err
	}
	l.hasNotes = l.notes.size > 0
	return nil
}

func (l *Log) applyNotes(changes []byte) {
	for key, value, rest, ok := cutChange(changes); ok; key, value, rest, ok = cutChange(rest) {
		l.setNote(string(key), bytes.Clone(value))
	}
}

func (l *Log) setNote(key string, value []byte) {
	if l.freshNotes == nil {
		l.freshNotes = map[string][]byte{}
	}
	l.freshNotes[key] = value
}

// Note returns a note, or nil. It includes appends that are not yet synced. The caller must not change the result.
func (l *Log) Note(key string) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.broken != nil {
		return nil, l.broken
	}
	if value, fresh := l.freshNotes[key]; fresh {
		return value, nil
	}
	value, err := l.notes.Get(key)
	l.report(asDamage(err))
	return value, err
}

// Notes returns the keys of the notes that start with prefix, in order.
func (l *Log) Notes(prefix string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	keys := slices.DeleteFunc(l.notes.Keys(prefix), func(key string) bool { _, fresh := l.freshNotes[key]; return fresh })
	for key, value := range l.freshNotes {
		if value != nil && strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}
