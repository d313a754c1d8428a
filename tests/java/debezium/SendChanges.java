import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.Header;
import io.debezium.engine.format.JsonByteArray;
import java.io.BufferedOutputStream;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * `SendChanges ENGINE [PRODUCER]` runs Debezium's embedded engine. Both arguments are files of properties. With the
 * second it sends its records to Kafka, and without it prints each value on a line.
 */
public final class SendChanges {
    private interface Destination extends AutoCloseable {
        void send(ChangeEvent<byte[], byte[]> change) throws IOException;

        default void endBatch() throws IOException {}

        @Override
        default void close() {}
    }

    private static final class Lines implements Destination {
        private final OutputStream out = new BufferedOutputStream(new FileOutputStream(FileDescriptor.out), 1 << 16);

        @Override
        public void send(ChangeEvent<byte[], byte[]> change) throws IOException {
            if (change.value() != null) {
                out.write(change.value());
                out.write('\n');
            }
        }

        @Override
        public void endBatch() throws IOException {
            out.flush();
        }
    }

    /** As in Kafka Connect, a batch does not wait for the acknowledgement of the one before. */
    private static final class Topics implements Destination {
        private final KafkaProducer<byte[], byte[]> producer;

        Topics(Properties properties) {
            producer = new KafkaProducer<>(properties, new ByteArraySerializer(), new ByteArraySerializer());
        }

        @Override
        public void send(ChangeEvent<byte[], byte[]> change) {
            var record = new ProducerRecord<>(change.destination(), change.key(), change.value());
            for (Header<byte[]> header : change.<byte[]>headers()) {
                record.headers().add(header.getKey(), header.getValue());
            }
            producer.send(record, (place, error) -> haltIfFailed(error == null, "a record was not sent", error));
        }

        @Override
        public void close() {
            producer.close();
        }
    }

    public static void main(String[] arguments) throws IOException {
        Destination destination = arguments.length > 1 ? new Topics(load(arguments[1])) : new Lines();
        var engine = DebeziumEngine.create(JsonByteArray.class, JsonByteArray.class, JsonByteArray.class)
                .using(load(arguments[0]))
                .using(SendChanges::haltIfFailed)
                .notifying((changes, committer) -> {
                    try {
                        for (var change : changes) {
                            destination.send(change);
                        }
                        destination.endBatch();
                    } catch (IOException error) {
                        throw new UncheckedIOException(error);
                    }
                    // The last offset covers the batch, and marking each change would only slow the engine.
                    if (!changes.isEmpty()) {
                        committer.markProcessed(changes.getLast());
                    }
                    committer.markBatchFinished();
                })
                .build();
        // Closing stores the offsets, so that a run after SIGTERM resumes.
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            try (destination) {
                engine.close();
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }));
        engine.run();
    }

    private static Properties load(String file) throws IOException {
        var properties = new Properties();
        try (var reader = Files.newBufferedReader(Path.of(file))) {
            properties.load(reader);
        }
        return properties;
    }

    private static void haltIfFailed(boolean succeeded, String message, Throwable error) {
        if (!succeeded) {
            System.err.println(message);
            if (error != null) {
                error.printStackTrace();
            }
            Runtime.getRuntime().halt(1);
        }
    }
}
