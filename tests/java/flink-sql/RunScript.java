import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;

/** Runs a script whose texts have no semicolon, until its topics are read to their present ends. */
public class RunScript {
    public static void main(String[] arguments) throws Exception {
        TableEnvironment flink = TableEnvironment.create(EnvironmentSettings.inStreamingMode());
        flink.getConfig().set("parallelism.default", "1");
        flink.getConfig().set("rest.bind-address", "127.0.0.1");
        flink.getConfig().set("jobmanager.bind-host", "127.0.0.1");
        String script = Files.readString(Path.of(arguments[0]))
            .replace("'scan.startup.mode'", "'scan.bounded.mode' = 'latest-offset', 'scan.startup.mode'");
        for (String statement : script.split(";")) {
            if (statement.strip().startsWith("SET ")) {
                String[] parts = statement.split("'");
                flink.getConfig().set(parts[1], parts[3]);
            } else if (!statement.isBlank()) {
                flink.executeSql(statement).await();
            }
        }
        System.exit(0);
    }
}
