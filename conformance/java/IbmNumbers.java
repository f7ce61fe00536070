import com.ibm.mq.MQMessage;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HexFormat;

/** Answers each line "ENCODING KIND VALUE" with the bytes that IBM's MQMessage writes, in hexadecimal. */
public class IbmNumbers {
    public static void main(String[] args) throws Exception {
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = in.readLine()) != null; ) {
            String[] words = line.split(" ");
            MQMessage m = new MQMessage();
            m.encoding = Integer.parseInt(words[0]);
            switch (words[1]) {
                case "short" -> m.writeShort(Short.parseShort(words[2]));
                case "int" -> m.writeInt(Integer.parseInt(words[2]));
                case "long" -> m.writeLong(Long.parseLong(words[2]));
                case "decimal2" -> m.writeDecimal2(Short.parseShort(words[2]));
                case "decimal4" -> m.writeDecimal4(Integer.parseInt(words[2]));
                case "decimal8" -> m.writeDecimal8(Long.parseLong(words[2]));
                case "float" -> m.writeFloat(Float.parseFloat(words[2]));
                case "double" -> m.writeDouble(Double.parseDouble(words[2]));
                default -> throw new IllegalArgumentException(words[1]);
            }
            byte[] bytes = new byte[m.getMessageLength()];
            m.seek(0);
            m.readFully(bytes);
            System.out.println(HexFormat.of().formatHex(bytes));
        }
    }
}
