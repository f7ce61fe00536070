package codec_test

import (
	"encoding/binary"
	"errors"
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/crossmq/crossmq/codec"
)

// hexFloat returns the bytes and the exact value of a positive S/390 float.
func hexFloat(size, exponent int, fraction uint64) ([]byte, *big.Float) {
	b := binary.BigEndian.AppendUint64(nil, fraction)[8-size:]
	b[0] = byte(exponent)
	value := new(big.Float).SetPrec(200).SetUint64(fraction)
	return b, value.SetMantExp(value, 4*(exponent-64)-8*(size-1))
}

// Values just below, at and just above the middle of two neighbours, across the whole range.
func TestS390FloatsRoundAsExactArithmeticDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 9))
	for i := range 128 * 2 * 6 {
		exponent, size := i%128, 4+4*(i/128%2)
		top := uint64(1) << (8 * (size - 1))
		fraction := [...]uint64{top / 16, top - 1, top/16 + random.Uint64N(top-top/16)}[min(i/256, 2)]
		low, lowValue := hexFloat(size, exponent, fraction)
		high, highValue := hexFloat(size, exponent, fraction+1)
		if fraction+1 == top {
			high, _ = hexFloat(size, exponent+1, top/16)
		}
		middle := new(big.Float).Add(lowValue, highValue)
		middle.SetMantExp(middle, -1)
		for side, want := range [...][]byte{low, [...][]byte{low, high}[fraction%2], high} {
			nudge := new(big.Float).SetPrec(200).SetInt64(int64(side - 1))
			text := nudge.Add(middle, nudge.SetMantExp(nudge, middle.MantExp(nil)-100)).Text('g', 390)
			got := make([]byte, size)
			err := codec.Mainframe.ParseFloat(got, text)
			if overflows := want[0] == 128; overflows != errors.Is(err, codec.ErrOverflow) || !overflows && string(got) != string(want) {
				t.Fatalf("%s is written as %x, %v; want %x", text, got, err, want)
			}
		}

		want, _ := lowValue.Float64()
		if size == 4 {
			short, _ := lowValue.Float32()
			want = float64(short)
		}
		ieee := make([]byte, size)
		err := codec.ConvertFloat(ieee, low, codec.Mainframe, codec.BigEndian)
		if math.IsInf(want, 0) != errors.Is(err, codec.ErrOverflow) || err == nil && codec.BigEndian.Float(ieee) != want {
			t.Fatalf("%x becomes %x, %v; want %g", low, ieee, err, want)
		}
	}
}
