package inspect

import "strconv"

// reasons names the reason and feedback codes that messages commonly carry.
var reasons = map[int32]string{
	0: "MQFB_NONE", 256: "MQFB_QUIT", 258: "MQFB_EXPIRATION", 259: "MQFB_COA", 260: "MQFB_COD",
	265: "MQFB_APPL_CANNOT_BE_STARTED", 268: "MQFB_STOPPED_BY_MSG_EXIT", 269: "MQFB_ACTIVITY", 271: "MQFB_XMIT_Q_MSG_ERROR",
	275: "MQFB_PAN", 276: "MQFB_NAN", 283: "MQFB_NOT_FORWARDED", 284: "MQFB_NOT_DELIVERED",
	2013: "MQRC_EXPIRY_ERROR", 2026: "MQRC_MD_ERROR", 2027: "MQRC_MISSING_REPLY_TO_Q", 2030: "MQRC_MSG_TOO_BIG_FOR_Q",
	2031: "MQRC_MSG_TOO_BIG_FOR_Q_MGR", 2035: "MQRC_NOT_AUTHORIZED", 2048: "MQRC_PERSISTENT_NOT_ALLOWED",
	2051: "MQRC_PUT_INHIBITED", 2052: "MQRC_Q_DELETED", 2053: "MQRC_Q_FULL", 2056: "MQRC_Q_SPACE_NOT_AVAILABLE",
	2085: "MQRC_UNKNOWN_OBJECT_NAME", 2087: "MQRC_UNKNOWN_REMOTE_Q_MGR", 2110: "MQRC_FORMAT_ERROR",
	2111: "MQRC_SOURCE_CCSID_ERROR", 2112: "MQRC_SOURCE_INTEGER_ENC_ERROR", 2113: "MQRC_SOURCE_DECIMAL_ENC_ERROR",
	2114: "MQRC_SOURCE_FLOAT_ENC_ERROR", 2115: "MQRC_TARGET_CCSID_ERROR", 2116: "MQRC_TARGET_INTEGER_ENC_ERROR",
	2117: "MQRC_TARGET_DECIMAL_ENC_ERROR", 2118: "MQRC_TARGET_FLOAT_ENC_ERROR", 2119: "MQRC_NOT_CONVERTED",
	2120: "MQRC_CONVERTED_MSG_TOO_BIG", 2141: "MQRC_DLH_ERROR", 2142: "MQRC_HEADER_ERROR", 2150: "MQRC_DBCS_ERROR",
	2218: "MQRC_MSG_TOO_BIG_FOR_CHANNEL", 2248: "MQRC_MDE_ERROR", 2260: "MQRC_XQH_ERROR", 2334: "MQRC_RFH_ERROR",
	2335: "MQRC_RFH_STRING_ERROR", 2362: "MQRC_BACKOUT_THRESHOLD_REACHED", 2421: "MQRC_RFH_FORMAT_ERROR",
	2459: "MQRC_SELECTOR_SYNTAX_ERROR",
}

// meanings names the values of fields, by field.
var meanings = map[string]map[int32]string{
	"Feedback": reasons, "Reason": reasons, "JMS_IBM_Feedback": reasons, "JMS_IBM_ExceptionReason": reasons,
	"MsgType":     {1: "MQMT_REQUEST", 2: "MQMT_REPLY", 4: "MQMT_REPORT", 8: "MQMT_DATAGRAM"},
	"Persistence": {0: "MQPER_NOT_PERSISTENT", 1: "MQPER_PERSISTENT", 2: "MQPER_PERSISTENCE_AS_Q_DEF"},
	"Expiry":      {-1: "MQEI_UNLIMITED"},
	"Encoding":    {273: "big-endian", 546: "little-endian", 785: "big-endian, S/390 floats"},
	"PutApplType": {
		0: "MQAT_NO_CONTEXT", 1: "MQAT_CICS", 2: "MQAT_ZOS", 3: "MQAT_IMS", 6: "MQAT_UNIX", 7: "MQAT_QMGR", 8: "MQAT_OS400",
		11: "MQAT_WINDOWS_NT", 25: "MQAT_USER", 26: "MQAT_BROKER", 28: "MQAT_JAVA", 37: "MQAT_AMQP",
	},
}

// named returns a field's number, with its name if it has one.
func named(field string, n int32) string {
	if name, ok := meanings[field][n]; ok {
		return strconv.Itoa(int(n)) + " (" + name + ")"
	}
	return strconv.Itoa(int(n))
}
