// Command zstd is a send exit that compresses, and a receive exit that expands to at most 256 MiB.
package main

import (
	"github.com/klauspost/compress/zstd"

	"github.com/crossmq/crossmq/exits"
)

func main() { exits.Serve(newExit(256 << 20)) }

func newExit(limit uint64) exits.Exit {
	var encoder *zstd.Encoder
	var decoder *zstd.Decoder
	return exits.Exit{
		Start: func(string) (err error) {
			if encoder, err = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithZeroFrames(true)); err == nil {
				decoder, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(limit))
			}
			return err
		},
		Send:    func(data []byte) ([]byte, error) { return encoder.EncodeAll(data, nil), nil },
		Receive: func(data []byte) ([]byte, error) { return decoder.DecodeAll(data, nil) },
	}
}
