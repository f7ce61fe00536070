import com.google.gson.JsonObject;
import com.ibm.mq.headers.CCSID;
import com.ibm.mq.headers.MQMD;
import com.ibm.mq.headers.MQRFH2;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.util.HexFormat;
import java.util.Map;
import java.util.TreeMap;

/** Wraps text in an MQMD and an RFH2, and unwraps it, with IBM's header classes. Driven through LineServer. */
public class MqPeer {
    static final int BIG_ENDIAN = 273;
    static final int UTF8 = 1208;

    /** Fields are named FOLDER.NAME, and hold TypedText. Format and ccsid describe the body. */
    static class View {
        int priority;
        int persistence;
        String replyToQ;
        String format;
        int ccsid;
        Map<String, String> fields = new TreeMap<>();
        String text;
    }

    public static void main(String[] args) throws Exception {
        LineServer.serve(MqPeer::handle);
    }

    static Object handle(String op, JsonObject request) throws Exception {
        if (op.equals("wrap")) {
            return HexFormat.of().formatHex(wrap(LineServer.JSON.fromJson(request.get("message"), View.class)));
        }
        return unwrap(HexFormat.of().parseHex(request.get("payload").getAsString()));
    }

    static byte[] wrap(View view) throws Exception {
        var descriptor = new MQMD();
        descriptor.setVersion(2);
        descriptor.setFormat("MQHRF2  ");
        descriptor.setEncoding(BIG_ENDIAN);
        descriptor.setCodedCharSetId(UTF8);
        descriptor.setPriority(view.priority);
        descriptor.setPersistence(view.persistence);
        var header = new MQRFH2();
        header.setFormat(view.format);
        header.setEncoding(BIG_ENDIAN);
        header.setCodedCharSetId(view.ccsid);
        header.setFieldValue("mcd", "Msd", "jms_text");
        for (var field : view.fields.entrySet()) {
            String[] name = field.getKey().split("\\.", 2);
            header.setFieldValue(name[0], name[1], TypedText.read(field.getValue()));
        }
        var bytes = new ByteArrayOutputStream();
        var out = new DataOutputStream(bytes);
        descriptor.write(out, BIG_ENDIAN, UTF8);
        header.write(out, BIG_ENDIAN, UTF8);
        out.write(view.text.getBytes(CCSID.getCodepage(view.ccsid)));
        return bytes.toByteArray();
    }

    static View unwrap(byte[] payload) throws Exception {
        // An MQMD has no label of its own: its first letter and its version number tell how it is written.
        int ccsid = payload[0] == 'M' ? UTF8 : 500;
        int encoding = payload[4] == 0 ? BIG_ENDIAN : 546;
        var in = new DataInputStream(new ByteArrayInputStream(payload));
        var descriptor = new MQMD(in, encoding, ccsid);
        if (!descriptor.getFormat().equals("MQHRF2  ")) {
            throw new IllegalArgumentException("the format is " + descriptor.getFormat());
        }
        var header = new MQRFH2(in, descriptor.getEncoding(), descriptor.getCodedCharSetId());
        View view = new View();
        view.priority = descriptor.getPriority();
        view.persistence = descriptor.getPersistence();
        view.replyToQ = descriptor.getReplyToQ().trim();
        view.format = header.getFormat().trim();
        view.ccsid = header.getCodedCharSetId();
        for (var folder : header.getFolders()) {
            for (var field : folder.getChildren()) {
                view.fields.put(folder.getName() + "." + field.getName(), TypedText.write(field.isNil() ? null : field.getValue()));
            }
        }
        byte[] body = in.readAllBytes();
        view.text = new String(body, CCSID.getCodepage(view.format.equals("MQSTR") ? view.ccsid : UTF8));
        return view;
    }
}
