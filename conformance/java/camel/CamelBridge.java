import java.io.FileReader;
import java.util.Properties;
import org.apache.camel.builder.RouteBuilder;
import org.apache.camel.component.jms.JmsComponent;
import org.apache.camel.impl.DefaultCamelContext;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.springframework.jms.connection.CachingConnectionFactory;

/**
 * Runs the routes of a properties file until it is killed: from.N and to.N are Camel URIs, counting from 0. The keys
 * source and target, if there, are the URLs of RabbitMQ for the JMS components of those names.
 */
public class CamelBridge {
    public static void main(String[] args) throws Exception {
        var settings = new Properties();
        settings.load(new FileReader(args[0]));
        var camel = new DefaultCamelContext();
        camel.setStreamCaching(false);
        camel.disableJMX();
        for (var name : new String[] {"source", "target"}) {
            if (settings.containsKey(name)) {
                var connections = new CachingConnectionFactory(new JmsConnectionFactory(settings.getProperty(name)));
                connections.setSessionCacheSize(128);
                var jms = JmsComponent.jmsComponent(connections);
                jms.setDestinationResolver((session, queue, topic) -> session.createQueue("/queues/" + queue));
                camel.addComponent(name, jms);
            }
        }
        camel.addRoutes(new RouteBuilder() {
            @Override
            public void configure() {
                for (int i = 0; settings.containsKey("from." + i); i++) {
                    from(settings.getProperty("from." + i)).to(settings.getProperty("to." + i));
                }
            }
        });
        camel.start();
        Thread.currentThread().join();
    }
}
