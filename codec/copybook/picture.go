package copybook

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// kind is how an item is stored.
type kind uint8

const (
	group kind = iota
	text
	nationalText // UTF-16
	doubleText   // double-byte characters with no shifts
	zoned
	packed
	binary
	float
)

// MaxDigits is the most digits of a number, those of P included.
const MaxDigits = 38

var (
	pictureSymbol  = regexp.MustCompile(`^(CR|DB|[XA9SVPNGZBE0*+$/,.£€¥-])(?:\((\d{1,9})\))?`)
	numericPicture = regexp.MustCompile(`^S?(9+V?|9*V9+|9+P+V?|V?P+9+)$`)
)

// picture is a PICTURE string taken apart.
type picture struct {
	shape     string // each symbol once, however often it repeats
	positions int
	digits    int // the 9s
	scale     int // the places to the right of the point; negative with P at the right
}

func parsePicture(s string) (p picture, err error) {
	var shape strings.Builder
	point := false
	for s != "" {
		match := pictureSymbol.FindStringSubmatch(s)
		if match == nil {
			return p, fmt.Errorf("%.1q is not supported there", s)
		}
		symbol, n := match[1], 1
		if match[2] != "" {
			n, _ = strconv.Atoi(match[2])
		}
		if n == 0 || n > 1 && (symbol == "S" || symbol == "V") {
			return p, fmt.Errorf("%s cannot stand %d times", symbol, n)
		}
		switch symbol {
		case "S":
		case "V":
			point = true
		case "P":
			if point = point || p.digits == 0; point {
				p.scale += n
			} else {
				p.scale -= n
			}
		case "9":
			if p.digits, p.positions = p.digits+n, p.positions+n; point {
				p.scale += n
			}
		default:
			p.positions += n * len([]rune(symbol))
		}
		shape.WriteString(symbol)
		s = s[len(match[0]):]
	}
	p.shape = shape.String()
	return p, nil
}

// classify sets the kind and the size of an elementary item.
func (it *item) classify() error {
	if it.usage == comp1 || it.usage == comp2 {
		if it.picture != "" {
			return errors.New("COMP-1 and COMP-2 take no PICTURE")
		}
		if it.kind, it.size = float, 4; it.usage == comp2 {
			it.size = 8
		}
		return nil
	}
	if it.picture == "" {
		return errors.New("it has neither a PICTURE nor fields of its own")
	}
	p, err := parsePicture(it.picture)
	if err != nil {
		return fmt.Errorf("PICTURE: %w", err)
	}
	if numericPicture.MatchString(p.shape) && !it.blankZero {
		return it.classifyNumber(p)
	}
	wide := strings.Trim(p.shape, "NGB0/") == "" && strings.ContainsAny(p.shape, "NG")
	switch {
	case strings.Contains(p.shape, "S") || strings.Trim(p.shape, "9VP") == "" && !it.blankZero || !wide && strings.ContainsAny(p.shape, "NG"):
		return errors.New("PICTURE: its symbols do not go together")
	case it.usage == dbcs && wide, it.usage == noUsage && strings.Contains(p.shape, "G"):
		it.kind, it.size = doubleText, 2*p.positions
	case it.usage == national && !strings.ContainsAny(p.shape, "XAG"), it.usage == noUsage && wide:
		it.kind, it.size = nationalText, 2*p.positions
	case it.usage <= display && !wide:
		it.kind, it.size = text, p.positions
	default:
		return errors.New("its USAGE does not go with its PICTURE")
	}
	return nil
}

func (it *item) classifyNumber(p picture) error {
	it.digits, it.scale, it.signed = p.digits, p.scale, p.shape[0] == 'S'
	if max(p.digits, p.scale, p.digits-p.scale) > MaxDigits {
		return fmt.Errorf("PICTURE: it has more than %d digits", MaxDigits)
	}
	switch it.usage {
	case noUsage, display:
		if it.kind, it.size = zoned, p.digits; it.signed && it.sign.separate {
			it.size++
		}
	case comp3:
		it.kind, it.size = packed, p.digits/2+1
	case comp, comp5:
		switch it.kind = binary; {
		case p.digits <= 4:
			it.size = 2
		case p.digits <= 9:
			it.size = 4
		case p.digits <= 18:
			it.size = 8
		default:
			return errors.New("PICTURE: a binary number has at most 18 digits")
		}
	default:
		return errors.New("USAGE NATIONAL and DISPLAY-1 are not supported for numbers")
	}
	return nil
}
