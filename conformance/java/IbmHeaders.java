import com.google.gson.Gson;
import com.ibm.mq.headers.CCSID;
import com.ibm.mq.headers.MQCIH;
import com.ibm.mq.headers.MQDLH;
import com.ibm.mq.headers.MQHeader;
import com.ibm.mq.headers.MQHeaderList;
import com.ibm.mq.headers.MQIIH;
import com.ibm.mq.headers.MQMD;
import com.ibm.mq.headers.MQMD1;
import com.ibm.mq.headers.MQMDE;
import com.ibm.mq.headers.MQRFH;
import com.ibm.mq.headers.MQRFH2;
import com.ibm.mq.headers.MQXQH;
import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.InputStreamReader;
import java.nio.charset.Charset;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Reads and writes MQ messages with IBM's public header classes. Each line in and out is one JSON object. */
public class IbmHeaders {
    static final HexFormat HEX = HexFormat.of();

    /** One header: its own form, its fields as text, and the elements or pairs of an MQRFH2 or MQRFH. */
    static class Header {
        String type;
        int encoding, ccsid;
        Map<String, String> fields = new LinkedHashMap<>();
        List<Element> elements = new ArrayList<>();
    }

    record Element(String folder, String name, String type, String value) {}

    /** A message as bytes, whose MQMD has that encoding and CCSID, and as headers and a body. */
    static class Message {
        String data, body;
        int encoding, ccsid;
        List<Header> headers = new ArrayList<>();
    }

    /** A character set: IBM's name for its CCSID, and the text of some bytes under Java's name. */
    static class Page {
        int ccsid;
        String name, data, ibmName, text;
    }

    public static void main(String[] args) throws Exception {
        Gson gson = new Gson();
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = in.readLine()) != null; ) {
            System.out.println(gson.toJson(switch (args[0]) {
                case "read" -> read(gson.fromJson(line, Message.class));
                case "write" -> write(gson.fromJson(line, Message.class));
                case "decode" -> decode(gson.fromJson(line, Page.class));
                default -> throw new IllegalArgumentException("use read, write or decode");
            }));
        }
    }

    static Page decode(Page page) {
        try {
            page.ibmName = Charset.forName(CCSID.getCodepage(page.ccsid)).name();
        } catch (Exception unknown) {
            page.ibmName = "";
        }
        if (Charset.isSupported(page.name)) {
            page.name = Charset.forName(page.name).name();
            page.text = new String(HEX.parseHex(page.data), Charset.forName(page.name));
        }
        return page;
    }

    static String hex(byte[] bytes) {
        return HEX.formatHex(bytes);
    }

    static Message read(Message message) throws Exception {
        DataInputStream in = new DataInputStream(new ByteArrayInputStream(HEX.parseHex(message.data)));
        MQMD md = new MQMD(in, message.encoding, message.ccsid);
        message.headers = new ArrayList<>(List.of(describe(md)));
        for (Object header : new MQHeaderList(in, md.getFormat(), md.getEncoding(), md.getCodedCharSetId())) {
            message.headers.add(describe((MQHeader) header));
        }
        message.body = hex(in.readAllBytes());
        return message;
    }

    static Header describe(MQHeader from) throws Exception {
        Header header = new Header();
        header.type = from.type();
        for (Object item : from.fields()) {
            MQHeader.Field field = (MQHeader.Field) item;
            if (field.getValue() instanceof MQHeader inner) {
                header.fields.putAll(describe(inner).fields);
            } else {
                header.fields.put(field.getName(), text(field.getValue()).stripTrailing());
            }
        }
        if (from instanceof MQRFH2 rfh2) {
            for (MQRFH2.Element folder : rfh2.getFolders()) {
                for (MQRFH2.Element e : folder.getChildren()) {
                    Object value = e.isNil() ? null : e.getValue();
                    String type = value == null ? "null" : value.getClass().getSimpleName();
                    header.elements.add(new Element(folder.getName(), e.getName(), type, text(value)));
                }
            }
        } else if (from instanceof MQRFH rfh) {
            for (Object item : rfh.getNameValuePairs()) {
                MQRFH.NameValuePair pair = (MQRFH.NameValuePair) item;
                header.elements.add(new Element("", pair.getName(), "String", pair.getValue()));
            }
        }
        return header;
    }

    static String text(Object value) {
        return value instanceof byte[] bytes ? hex(bytes) : value == null ? "" : value.toString();
    }

    static Message write(Message message) throws Exception {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        for (Header header : message.headers) {
            build(header).write(new DataOutputStream(bytes), header.encoding, header.ccsid);
        }
        message.data = hex(bytes.toByteArray()) + message.body;
        return message;
    }

    static MQHeader build(Header from) throws Exception {
        MQHeader header = switch (from.type) {
            case "MQMD" -> new MQMD(2);
            case "MQMD1" -> new MQMD1();
            case "MQMDE" -> new MQMDE();
            case "MQRFH2" -> new MQRFH2();
            case "MQRFH" -> new MQRFH();
            case "MQDLH" -> new MQDLH();
            case "MQXQH" -> new MQXQH();
            case "MQCIH" -> new MQCIH();
            case "MQIIH" -> new MQIIH();
            default -> throw new IllegalArgumentException(from.type);
        };
        for (Map.Entry<String, String> field : from.fields.entrySet()) {
            boolean inner = header instanceof MQXQH && !field.getKey().startsWith("Remote");
            MQHeader holder = inner ? ((MQXQH) header).getMsgDesc() : header;
            holder.setValue(field.getKey(), parse(holder.getValue(field.getKey()).getClass().getSimpleName(), field.getValue()));
        }
        for (Element e : from.elements == null ? List.<Element>of() : from.elements) {
            if (header instanceof MQRFH rfh) {
                rfh.addNameValuePair(e.name, e.value);
            } else {
                ((MQRFH2) header).getFolder(e.folder, true).addElement(e.name, parse(e.type, e.value), !e.type.equals("String"));
            }
        }
        return header;
    }

    static Object parse(String type, String text) {
        return switch (type) {
            case "Boolean" -> Boolean.valueOf(text);
            case "Byte" -> Byte.valueOf(text);
            case "Short" -> Short.valueOf(text);
            case "Integer" -> Integer.valueOf(text);
            case "Long" -> Long.valueOf(text);
            case "Float" -> Float.valueOf(text);
            case "Double" -> Double.valueOf(text);
            case "byte[]" -> HEX.parseHex(text);
            case "null" -> null;
            default -> text;
        };
    }
}
