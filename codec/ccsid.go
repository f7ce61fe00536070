// Package codec converts text between the character sets that IBM MQ names by CCSID, and numbers between its encodings.
// Everything in it is safe for concurrent use.
package codec

import (
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/charmap"
)

//go:generate go run ./internal/gentables 273 277 278 280 284 285 297 500 870 871 875 1025 1026 1141 1142 1143 1144 1145 1146 1147 1148 1149 367 873=ISO-8859-11
//go:generate go run ./internal/genwide 930 933 935 937 939 1388 1390 1399 943 950 954 970 1386

// The CCSIDs of Unicode.
const (
	UTF8  = 1208
	UTF16 = 1200
)

// scheme is how a character set turns characters into bytes.
type scheme uint8

const (
	asciiBytes scheme = iota
	ebcdicBytes
	utf8Bytes
	utf16Units // in the byte order of the Encoding
	utf16Big
	utf16Little
)

// byteTable gives the character of each byte of a single-byte page, or U+FFFD.
type byteTable interface{ DecodeByte(b byte) rune }

// icuTable holds 256 characters.
type icuTable string

func (t icuTable) DecodeByte(b byte) rune { return []rune(t)[b] }

// withControls gives a page's unused bytes from 0x80 to 0x9F the C1 controls, as ICU and Windows do and x/text does not.
type withControls struct{ *charmap.Charmap }

func (t withControls) DecodeByte(b byte) rune {
	r := t.Charmap.DecodeByte(b)
	if r == undefined && b >= 0x80 && b <= 0x9F {
		return rune(b)
	}
	return r
}

// page is one character set.
type page struct {
	ccsids []int // the first is the one that the names stand for
	scheme scheme
	table  byteTable // a *wideTable if the page has characters of several bytes
	names  []string  // Java's first
}

func ascii(table *charmap.Charmap, name string, ccsids ...int) page {
	return page{ccsids, asciiBytes, withControls{table}, []string{name}}
}

func ebcdic(table byteTable, name string, ccsid int) page {
	return page{[]int{ccsid}, ebcdicBytes, table, []string{name}}
}

func (p page) also(names ...string) page {
	p.names = append(p.names, names...)
	return p
}

var pages = []page{
	{[]int{UTF8}, utf8Bytes, nil, []string{"UTF-8"}},
	{[]int{UTF16, 13488, 17584}, utf16Units, nil, []string{"UTF-16", "UCS-2"}},
	{[]int{1201}, utf16Big, nil, []string{"UTF-16BE"}},
	{[]int{1202}, utf16Little, nil, []string{"UTF-16LE"}},

	ascii(charmap.ISO8859_1, "ISO-8859-1", 819).also("latin1", "8859_1"),
	ebcdic(icu500, "IBM500", 500),
	ebcdic(charmap.CodePage037, "IBM037", 37),
	ebcdic(charmap.CodePage1047, "IBM1047", 1047),
	ebcdic(icu273, "IBM273", 273),
	ebcdic(icu277, "IBM277", 277),
	ebcdic(icu278, "IBM278", 278),
	ebcdic(icu280, "IBM280", 280),
	ebcdic(icu284, "IBM284", 284),
	ebcdic(icu285, "IBM285", 285),
	ebcdic(icu297, "IBM297", 297),
	ebcdic(icu870, "IBM870", 870),
	ebcdic(icu871, "IBM871", 871),
	ebcdic(icu875, "x-IBM875", 875),
	ebcdic(icu1025, "x-IBM1025", 1025),
	ebcdic(icu1026, "IBM1026", 1026),
	ebcdic(charmap.CodePage1140, "IBM01140", 1140),
	ebcdic(icu1141, "IBM01141", 1141),
	ebcdic(icu1142, "IBM01142", 1142),
	ebcdic(icu1143, "IBM01143", 1143),
	ebcdic(icu1144, "IBM01144", 1144),
	ebcdic(icu1145, "IBM01145", 1145),
	ebcdic(icu1146, "IBM01146", 1146),
	ebcdic(icu1147, "IBM01147", 1147),
	ebcdic(icu1148, "IBM01148", 1148),
	ebcdic(icu1149, "IBM01149", 1149),

	{[]int{367}, asciiBytes, icu367, []string{"US-ASCII", "ASCII"}},
	ascii(charmap.CodePage437, "IBM437", 437),
	ascii(charmap.CodePage850, "IBM850", 850),
	ascii(charmap.CodePage858, "IBM00858", 858),

	ascii(charmap.ISO8859_2, "ISO-8859-2", 912).also("latin2"),
	ascii(charmap.ISO8859_3, "ISO-8859-3", 913).also("latin3"),
	ascii(charmap.ISO8859_4, "ISO-8859-4", 914).also("latin4"),
	ascii(charmap.ISO8859_5, "ISO-8859-5", 915),
	ascii(charmap.ISO8859_6, "ISO-8859-6", 1089),
	ascii(charmap.ISO8859_7, "ISO-8859-7", 813, 4909, 9005),
	ascii(charmap.ISO8859_8, "ISO-8859-8", 916, 5012),
	ascii(charmap.ISO8859_9, "ISO-8859-9", 920).also("latin5"),
	ascii(charmap.ISO8859_10, "ISO-8859-10", 919).also("latin6"),
	{[]int{873}, asciiBytes, icu873, []string{"x-iso-8859-11"}},
	ascii(charmap.ISO8859_13, "ISO-8859-13", 921),
	ascii(charmap.ISO8859_15, "ISO-8859-15", 923).also("latin9"),
	// ICU knows no CCSID for these two. The numbers continue Windows' series for ISO 8859.
	ascii(charmap.ISO8859_14, "ISO-8859-14", 28604),
	ascii(charmap.ISO8859_16, "ISO-8859-16", 28606),

	// IBM gave each edition of a Windows page a new CCSID, but programs label the latest with any of them.
	ascii(charmap.Windows874, "x-windows-874", 1162, 874),
	ascii(charmap.Windows1250, "windows-1250", 1250, 5346),
	ascii(charmap.Windows1251, "windows-1251", 1251, 5347),
	ascii(charmap.Windows1252, "windows-1252", 1252, 5348),
	ascii(charmap.Windows1253, "windows-1253", 1253, 5349),
	ascii(charmap.Windows1254, "windows-1254", 1254, 5350),
	ascii(charmap.Windows1255, "windows-1255", 1255, 5351, 9447),
	ascii(charmap.Windows1256, "windows-1256", 1256, 5352, 9448),
	ascii(charmap.Windows1257, "windows-1257", 1257, 5353, 9449),
	ascii(charmap.Windows1258, "windows-1258", 1258, 5354),

	wide(ebcdicBytes, "x-IBM930", 930, 5026),
	wide(ebcdicBytes, "x-IBM933", 933),
	wide(ebcdicBytes, "x-IBM935", 935),
	wide(ebcdicBytes, "x-IBM937", 937),
	wide(ebcdicBytes, "x-IBM939", 939, 5035),
	wide(ebcdicBytes, "x-IBM1388", 1388),
	wide(ebcdicBytes, "x-IBM1390", 1390),
	wide(ebcdicBytes, "x-IBM1399", 1399),
	wide(asciiBytes, "x-IBM943", 943),
	wide(asciiBytes, "x-IBM950", 950),
	wide(asciiBytes, "x-IBM954", 954),
	wide(asciiBytes, "x-IBM970", 970),
	wide(asciiBytes, "x-IBM1386", 1386),
}

func pageOf(ccsid int) *page {
	for i := range pages {
		if slices.Contains(pages[i].ccsids, ccsid) {
			return &pages[i]
		}
	}
	return nil
}

// CCSIDs returns every known CCSID, in order.
func CCSIDs() []int {
	var all []int
	for _, p := range pages {
		all = append(all, p.ccsids...)
	}
	slices.Sort(all)
	return all
}

// Known reports whether Convert takes the CCSID.
func Known(ccsid int) bool { return pageOf(ccsid) != nil }

// IsEBCDIC reports whether the CCSID is a known EBCDIC page.
func IsEBCDIC(ccsid int) bool {
	p := pageOf(ccsid)
	return p != nil && p.scheme == ebcdicBytes
}

// IsWide reports whether the CCSID is a known Asian page, which has characters of one byte and of several.
func IsWide(ccsid int) bool {
	p := pageOf(ccsid)
	return p != nil && p.wide() != nil
}

// IsUTF16 reports whether the CCSID is one of UTF-16's.
func IsUTF16(ccsid int) bool {
	p := pageOf(ccsid)
	return p != nil && p.scheme >= utf16Units
}

// JavaName returns the name that Java gives the character set. A CCSID that is unknown, or that shares its name with
// a more usual one, gives its digits, so that ParseName always returns the same CCSID.
func JavaName(ccsid int) string {
	if p := pageOf(ccsid); p != nil && p.ccsids[0] == ccsid {
		return p.names[0]
	}
	return strconv.Itoa(ccsid)
}

// ParseName returns the CCSID of a Java or IANA name in any letter case, or of a number from 1 to 65535, bare or after
// IBM, Cp or CCSID. A number need not be Known.
func ParseName(name string) (ccsid int, ok bool) {
	for i := range pages {
		if pages[i].names[0] == name {
			return pages[i].ccsids[0], true
		}
	}
	name = fold(name)
	digits := name
	for _, prefix := range [...]string{"ibm", "cp", "ccsid"} {
		digits = strings.TrimPrefix(digits, prefix)
	}
	if n, err := strconv.ParseUint(digits, 10, 16); err == nil {
		return int(n), n != 0
	}
	for i := range pages {
		if slices.ContainsFunc(pages[i].names, func(known string) bool { return fold(known) == name }) {
			return pages[i].ccsids[0], true
		}
	}
	return 0, false
}

// fold removes what differs between spellings of one name.
func fold(name string) string {
	name = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(name)), "x-")
	if name == "" || name[0] == '-' {
		return name
	}
	return strings.ReplaceAll(strings.ReplaceAll(name, "-", ""), "_", "")
}
