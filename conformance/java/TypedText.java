import java.util.HexFormat;

/** Writes a Java value as its class and its text, such as "Integer:4" or "byte[]:00ff", and reads it back. */
final class TypedText {
    static String write(Object value) {
        if (value == null) {
            return "null";
        }
        return value.getClass().getSimpleName() + ":" + (value instanceof byte[] b ? HexFormat.of().formatHex(b) : value);
    }

    static Object read(String typed) {
        String[] part = typed.split(":", 2);
        return switch (part[0]) {
            case "null" -> null;
            case "String" -> part[1];
            case "Boolean" -> Boolean.valueOf(part[1]);
            case "Byte" -> Byte.valueOf(part[1]);
            case "Short" -> Short.valueOf(part[1]);
            case "Integer" -> Integer.valueOf(part[1]);
            case "Long" -> Long.valueOf(part[1]);
            case "Float" -> Float.valueOf(part[1]);
            case "Double" -> Double.valueOf(part[1]);
            case "Character" -> Character.valueOf(part[1].charAt(0));
            case "byte[]" -> HexFormat.of().parseHex(part[1]);
            default -> throw new IllegalArgumentException("unknown class in " + typed);
        };
    }
}
