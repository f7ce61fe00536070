package wire

import "fmt"

// Code says why a connection or a conversation ends.
type Code uint16

// The codes.
const (
	Normal Code = iota
	BadFrame
	Mismatch
	Denied
	NotAuthorized
	Unavailable
	Silent
	ExitFailed
	BadAddress
	InUse
	NotExactlyOnce
	TakenOver
	ChannelReset
	Halted
)

// Error is the end of a connection or a conversation: the payload of a Bye or a Close.
type Error struct {
	Code Code
	Text string
	// Cause stays at this end.
	Cause error
}

// Errorf returns an Error with formatted text.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Text: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string {
	if e.Cause != nil {
		return e.Text + ": " + e.Cause.Error()
	}
	return e.Text
}

func (e *Error) Unwrap() error { return e.Cause }

// Is matches any Error of the same Code.
func (e *Error) Is(target error) bool {
	other, ok := target.(*Error)
	return ok && other.Code == e.Code
}

// Unexpected is the error for a frame that has no place where it came.
func Unexpected(f Frame) *Error {
	return Errorf(BadFrame, "a frame of type %d is out of place on conversation %d", f.Type, f.Conversation)
}
