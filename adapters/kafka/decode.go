package kafka

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
)

// decodeResponse reads a response's body into a pointer to one of kafka-go's structs, by its tags.
// kafka-go's own decoder allocates whatever a length claims, so that one bad response could end the process.
func decodeResponse(body []byte, version int16, response any) error {
	c := cursor{rest: body}
	if c.fill(reflect.ValueOf(response).Elem(), version); c.short {
		return fmt.Errorf("it is malformed at byte %d", len(body)-len(c.rest))
	}
	return nil
}

// leadingThrottle returns the throttle time with which most of kafka-go's responses begin.
func leadingThrottle(response any) (millis int32, leads bool) {
	v := reflect.ValueOf(response).Elem()
	for i := range v.NumField() {
		if field := v.Type().Field(i); field.IsExported() {
			if leads = strings.HasPrefix(field.Name, "ThrottleTime"); leads {
				millis = int32(v.Field(i).Int())
			}
			break
		}
	}
	return millis, leads
}

func (c *cursor) fill(v reflect.Value, version int16) {
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(c.take(1)[0] != 0)
	case reflect.Int8:
		v.SetInt(int64(int8(c.take(1)[0])))
	case reflect.Int16:
		v.SetInt(int64(c.int16()))
	case reflect.Int32:
		v.SetInt(int64(c.int32()))
	case reflect.Int64:
		v.SetInt(c.int64())
	case reflect.String:
		v.SetString(string(c.take(int(max(0, c.int16())))))
	case reflect.Slice:
		n := int(max(0, c.int32()))
		if v.Type().Elem().Kind() == reflect.Uint8 {
			v.SetBytes(c.take(n))
			return
		}
		for i := 0; i < n && !c.short; i++ {
			v.Grow(1)
			v.SetLen(i + 1)
			c.fill(v.Index(i), version)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if field := v.Type().Field(i); field.IsExported() && inVersion(field.Tag.Get("kafka"), version) {
				c.fill(v.Field(i), version)
			}
		}
	default:
		c.short = true
	}
}

// inVersion reads a tag such as "min=v0,max=v5|min=v6,max=v7,compact". We use no version of the later ranges.
func inVersion(tag string, version int16) bool {
	tag, _, _ = strings.Cut(tag, "|")
	first, rest, _ := strings.Cut(strings.TrimPrefix(tag, "min=v"), ",max=v")
	last, _, _ := strings.Cut(rest, ",")
	from, _ := strconv.Atoi(first)
	to, _ := strconv.Atoi(last)
	return from <= int(version) && int(version) <= to
}
