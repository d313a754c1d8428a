import java.io.BufferedOutputStream;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.cdc.connectors.mysql.source.MySqlSource;
import org.apache.flink.cdc.connectors.mysql.table.StartupOptions;
import org.apache.flink.cdc.debezium.JsonDebeziumDeserializationSchema;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.RestOptions;
import org.apache.flink.configuration.RestartStrategyOptions;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.SinkFunction;

/**
 * `PrintChanges PORT DATABASE.TABLE [FILE OFFSET]` runs Flink CDC in one process, and prints each change on a line.
 * Without a place in the log, it begins with a copy.
 */
public final class PrintChanges {
    private static final OutputStream OUT = new BufferedOutputStream(new FileOutputStream(FileDescriptor.out), 1 << 16);

    /** Flink's own print sink flushes each line. */
    private static final class Lines implements SinkFunction<String> {
        @Override
        public void invoke(String change, Context context) throws IOException {
            OUT.write((change + '\n').getBytes(StandardCharsets.UTF_8));
        }
    }

    public static void main(String[] arguments) throws Exception {
        var source = MySqlSource.<String>builder()
                .hostname("127.0.0.1")
                .port(Integer.parseInt(arguments[0]))
                .username("root")
                .password("")
                .serverTimeZone("UTC")
                .databaseList(arguments[1].split("\\.")[0])
                .tableList(arguments[1])
                .startupOptions(arguments.length > 2
                        ? StartupOptions.specificOffset(arguments[2], Long.parseLong(arguments[3]))
                        : StartupOptions.initial())
                .deserializer(new JsonDebeziumDeserializationSchema())
                .build();
        var settings = new Configuration()
                .set(RestOptions.BIND_ADDRESS, "127.0.0.1")
                .set(RestartStrategyOptions.RESTART_STRATEGY, "none");
        var flink = StreamExecutionEnvironment.createLocalEnvironment(Runtime.getRuntime().availableProcessors(), settings);
        // It follows the log only after a checkpoint has the whole copy.
        flink.enableCheckpointing(5000);
        flink.fromSource(source, WatermarkStrategy.noWatermarks(), "mysql").addSink(new Lines());
        Executors.newSingleThreadScheduledExecutor()
                .scheduleWithFixedDelay(PrintChanges::flush, 0, 10, TimeUnit.MILLISECONDS);
        try {
            flink.execute();
        } catch (Exception error) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    private static void flush() {
        try {
            OUT.flush();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
