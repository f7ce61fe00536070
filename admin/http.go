package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"
)

// A command is a POST of a Command in JSON. The answer is its output, and then any error in a trailer.
const (
	commandPath  = "/api/command"
	errorTrailer = "Crossmq-Error"
	// linesType in Accept asks for an error as a last line too, since a browser cannot read trailers.
	linesType  = "application/x-ndjson"
	maxCommand = 256 << 10
	maxHeader  = 32 << 10
	// maxConnections keeps clients of the admin address from using up the descriptors that routes need.
	maxConnections = 128
	// patience is how long a client may take over its request, and a bridge over starting its answer.
	patience = 10 * time.Second
)

// output sends each write at once.
type output struct {
	http.ResponseWriter
	started bool
}

func (o *output) Write(data []byte) (int, error) {
	o.started = true
	n, err := o.ResponseWriter.Write(data)
	return n, errors.Join(err, http.NewResponseController(o.ResponseWriter).Flush())
}

func (o *Operator) answer(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Trailer", errorTrailer)
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{}) // a tap has no end
	out := &output{ResponseWriter: w}
	var c Command
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxCommand))
	if err == nil {
		err = cmp.Or(json.Unmarshal(body, &c), c.check())
	}
	if err == nil {
		err = o.do(r.Context(), c, out)
	}
	if err == nil {
		return
	}
	if !out.started {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprintln(out, err)
	} else if r.Header.Get("Accept") == linesType {
		_ = writeJSON(out, map[string]string{"error": err.Error()}) // there is nobody else to tell
	}
	w.Header().Set(errorTrailer, strconv.QuoteToASCII(err.Error()))
}
