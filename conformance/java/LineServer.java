import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonObject;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.charset.StandardCharsets;

/**
 * Lets one JVM serve many tests. Each line of standard input is a JSON request with an id, and runs on a thread of
 * its own. Its answer is a line with the same id, and a result or an error. The program ends with its input.
 */
final class LineServer {
    static final Gson JSON = new GsonBuilder().serializeNulls().create();

    /** Milliseconds to wait for a message that should come. */
    static final long PATIENCE = 60_000;

    interface Handler {
        Object handle(String op, JsonObject request) throws Exception;
    }

    static void serve(Handler handler) throws Exception {
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = in.readLine()) != null; ) {
            JsonObject request = JSON.fromJson(line, JsonObject.class);
            new Thread(() -> System.out.println(answer(handler, request))).start();
        }
        Runtime.getRuntime().halt(0);
    }

    private static JsonObject answer(Handler handler, JsonObject request) {
        var answer = new JsonObject();
        answer.add("id", request.get("id"));
        try {
            answer.add("result", JSON.toJsonTree(handler.handle(request.get("op").getAsString(), request)));
        } catch (Throwable e) {
            var trace = new StringWriter();
            e.printStackTrace(new PrintWriter(trace));
            answer.addProperty("error", trace.toString());
        }
        return answer;
    }
}
