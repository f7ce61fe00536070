import org.apache.activemq.artemis.core.server.embedded.EmbeddedActiveMQ;

/** Runs an Artemis broker from the configuration file at the URL given. */
public class Artemis {
    public static void main(String[] args) throws Exception {
        new EmbeddedActiveMQ().setConfigResourcePath(args[0]).start();
        Thread.currentThread().join();
    }
}
