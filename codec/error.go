package codec

import "fmt"

// Cause is why a conversion failed.
type Cause uint8

// The causes of an Error.
const (
	UnknownSource Cause = iota + 1 // the source's CCSID is not Known
	UnknownTarget                  // the target's CCSID is not Known
	Malformed                      // the source holds bytes that are no character in its CCSID
	Unmappable                     // the target's CCSID lacks a character
)

// Error is the type of every error that Convert returns.
type Error struct {
	Cause Cause
	// CCSID is the source's or the target's, as the cause says.
	CCSID int
	// Offset counts the bytes of the source before the fault.
	Offset int
	// Char is the unmappable character, or the first malformed byte.
	Char rune
}

// Reason returns IBM MQ's reason code: SOURCE_CCSID_ERROR, TARGET_CCSID_ERROR or NOT_CONVERTED.
func (e *Error) Reason() int32 {
	switch e.Cause {
	case UnknownSource:
		return 2111
	case UnknownTarget:
		return 2115
	default:
		return 2119
	}
}

func (e *Error) Error() string {
	switch e.Cause {
	case UnknownSource:
		return fmt.Sprintf("unknown source CCSID %d", e.CCSID)
	case UnknownTarget:
		return fmt.Sprintf("unknown target CCSID %d", e.CCSID)
	case Malformed:
		return fmt.Sprintf("byte 0x%02X at offset %d starts no character in CCSID %d", e.Char, e.Offset, e.CCSID)
	default:
		return fmt.Sprintf("character %#U at offset %d is not in CCSID %d", e.Char, e.Offset, e.CCSID)
	}
}
