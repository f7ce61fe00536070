package bridge

import (
	"strings"

	"github.com/crossmq/crossmq/message"
)

// addressProperty takes a message's address across a protocol whose own addresses cannot hold it.
const addressProperty = "JMS_CMQ_Address"

// addressed returns where m goes on a target, and m with its first address recorded or restored as needed.
func addressed(m *message.Message, from, to *Port) (*message.Message, string) {
	narrowSource, narrowTarget := from.traits.Escape != nil, to.traits.Escape != nil
	if !to.varies() {
		if narrowTarget && from.traits.Overlaps != nil {
			return withAddress(m), to.Address
		}
		return m, to.Address
	}

	origin := m.Address
	if carried := m.Properties.Get(addressProperty); narrowSource && !narrowTarget && carried.Type() == message.String {
		restored := m.Edit()
		restored.Properties = m.Properties.Without(addressProperty)
		m, origin = &restored, carried.Str()
	}
	address := origin
	if to.Address != AddressVariable {
		address = strings.ReplaceAll(to.Address, AddressVariable, origin)
	}
	if narrowTarget {
		address = to.traits.Escape(address)
		if !narrowSource && address != origin {
			m = withAddress(m)
		}
	}
	return m, address
}

func withAddress(m *message.Message) *message.Message {
	edited := m.Edit()
	edited.Properties = m.Properties.With(addressProperty, message.StringValue(m.Address))
	return &edited
}
