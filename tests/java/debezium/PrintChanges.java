import static java.nio.charset.StandardCharsets.UTF_8;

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
import java.util.List;
import java.util.Properties;

/** `PrintChanges values|records PROPERTIES` runs Debezium's embedded engine, and prints a line of JSON for each change. */
public final class PrintChanges implements DebeziumEngine.ChangeConsumer<ChangeEvent<byte[], byte[]>> {
    private final OutputStream out = new BufferedOutputStream(new FileOutputStream(FileDescriptor.out), 1 << 16);
    private final boolean wholeRecords;

    private PrintChanges(boolean wholeRecords) {
        this.wholeRecords = wholeRecords;
    }

    public static void main(String[] arguments) throws IOException {
        var properties = new Properties();
        try (var reader = Files.newBufferedReader(Path.of(arguments[1]))) {
            properties.load(reader);
        }
        var engine = DebeziumEngine.create(JsonByteArray.class, JsonByteArray.class, JsonByteArray.class)
                .using(properties)
                .using(PrintChanges::haltIfFailed)
                .notifying(new PrintChanges(arguments[0].equals("records")))
                .build();
        // Closing stores the offsets, so that a run after SIGTERM resumes.
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            try {
                engine.close();
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }));
        engine.run();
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

    @Override
    public void handleBatch(
            List<ChangeEvent<byte[], byte[]>> changes,
            DebeziumEngine.RecordCommitter<ChangeEvent<byte[], byte[]>> committer) throws InterruptedException {
        try {
            for (var change : changes) {
                if (wholeRecords) {
                    printRecord(change);
                } else if (change.value() != null) {
                    out.write(change.value());
                    out.write('\n');
                }
            }
            out.flush();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        // The last offset covers the batch, and marking each change would only slow the engine.
        if (!changes.isEmpty()) {
            committer.markProcessed(changes.getLast());
        }
        committer.markBatchFinished();
    }

    /** Topics and header names hold nothing that JSON would escape. */
    private void printRecord(ChangeEvent<byte[], byte[]> change) throws IOException {
        print("{\"topic\":\"" + change.destination() + "\",\"key\":", change.key());
        print(",\"value\":", change.value());
        out.write(",\"headers\":{".getBytes(UTF_8));
        var separator = "";
        for (Header<byte[]> header : change.<byte[]>headers()) {
            print(separator + "\"" + header.getKey() + "\":", header.getValue());
            separator = ",";
        }
        out.write("}}\n".getBytes(UTF_8));
    }

    private void print(String prefix, byte[] json) throws IOException {
        out.write(prefix.getBytes(UTF_8));
        out.write(json == null ? "null".getBytes(UTF_8) : json);
    }
}
